# A cluster that pg_upgrade brought from the oldest server to the newest keeps its old pages.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Everything qw(fill_cluster bloat_cluster);
use Reltool::Sound      qw(false_alarms);
use Reltool::Test;
use Test::More;

my ($oldest, $newest) = ((installed_servers())[0], default_server());
plan skip_all => 'needs a server older than the default one' if $oldest == $newest;

my $original = Reltool::Cluster->new(server => $oldest)->start;
bloat_cluster(fill_cluster($original, in_place_tablespace => 0))->stop;

# Returns the new cluster and the old.
sub upgrade {
    my @options = @_;
    my ($old, $new) = ($original->copy, Reltool::Cluster->new(server => $newest));
    run_or_die(
        [
            $new->bin('pg_upgrade'),
            '--username=postgres',
            $newest->major >= 15 ? '--no-sync' : (),
            @options,
            '--old-bindir=' . $oldest->bindir,
            '--old-datadir=' . $old->datadir,
            '--new-bindir=' . $newest->bindir,
            '--new-datadir=' . $new->datadir,
            '--socketdir=' . $new->dir,
        ],
        cwd => $new->dir
    );

    # The tablespace stays where it was. A copy takes along only those in its own directory.
    my ($link)        = glob $new->path('pg_tblspc/*');
    my $moved         = make_dir($new->dir . '/tablespaces/outside');
    my ($version_dir) = glob readlink($link) . '/PG_' . $newest->major . '_*';
    rename $version_dir, $version_dir =~ s{.*/}{$moved/}r
      and unlink $link
      and symlink $moved, $link
      or BAIL_OUT("could not move the tablespace: $!");

    # pg_upgrade resets the counter behind the LSNs of unlogged GiST pages. With the old pages ahead
    # of it, the server's own insertions can loop for ever, whether or not the tool has run.
    $new->start->psql('REINDEX INDEX unlogged_spot_idx');
    return ($new->stop, $old);
}

my ($cluster, $old) = upgrade();
my $before = snapshot($cluster);
ok(dead_tuples($cluster)->{'postgres.indexed'}, 'dead tuples survive the upgrade');
is_deeply([ false_alarms($cluster) ], [], 'check finds nothing in the old pages');
my $compacted = $cluster->copy;
exits($compacted->reltool(qw(compact --all --no-sync)), 0, 'compact');
is_deeply([ false_alarms($compacted) ], [], 'check finds nothing after compact');
judge_ok($compacted, $before, 'the judge passes after compact', in_place => 1);
$compacted->destroy;

exits($cluster->reltool(qw(vacuum --no-sync)), 0, 'vacuum');
is_deeply(dead_tuples($cluster), {}, 'none is left');
judge_ok($cluster, $before, 'the judge passes', in_place => 1);
$_->destroy for $cluster, $old;

($cluster, $old) = upgrade('--link');
$before = snapshot($cluster);
my $shared = $old->fingerprint;
my $run    = $cluster->reltool(qw(vacuum --no-sync));
exits($run, 2, 'after --link, vacuum skips the linked tables');
like("$run->{stdout}$run->{stderr}", qr/--allow-hard-links/, 'and names the option');
is_deeply($old->fingerprint, $shared, 'the files shared with the old cluster are untouched');
exits($cluster->reltool(qw(vacuum --no-sync --freeze --allow-hard-links)),
    0, 'with the option it runs');
is_deeply(dead_tuples($cluster), {}, 'no dead tuple is left');
judge_ok($cluster, $before, 'the judge passes', in_place => 1);

done_testing;
