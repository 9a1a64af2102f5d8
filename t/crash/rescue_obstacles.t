# What stands in the way of a rescue, or of its resume, leaves neither a link behind a lifted fence
# nor a fence that cannot be lifted.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Campaign qw(thorough no_flaws);
use Reltool::Shim     qw(tree_bytes);
use Reltool::System   qw(remove_tree);
use Reltool::Test;
use Reltool::Trial::Rescue;
use Test::More;

my $trial   = Reltool::Trial::Rescue->new;
my $cluster = $trial->cluster;
my $root    = $cluster->dir;

sub links_in {
    my ($pattern) = @_;
    return scalar grep { -l } glob $pattern;
}

subtest 'a tablespace that is not mounted' => sub {
    $trial->choose('recovery in a tablespace');
    $trial->interrupted;
    ok(links_in("$root/space/*/*/*"), 'it has a link to scratch space');
    my ($mounted) = glob "$root/space/PG_*";
    rename $mounted, "$root/away" or BAIL_OUT("rename $mounted: $!");
    for my $command (qw(resume reclaim rescue resume)) {
        my $result = $trial->run($command);
        like("$result->{exit} $result->{stderr}", qr/\A3 .*Mount it/s, "$command keeps the fence");
    }
    rename "$root/away", $mounted or BAIL_OUT("rename $mounted: $!");
    no_flaws([ $trial->flaws_after_resume ], 'once it is mounted, resume removes the link');
};

subtest 'lost+found in pg_wal' => sub {
    my $case = $trial->choose('loan of the WAL');
    write_file(make_dir($cluster->path('pg_wal/lost+found')) . '/#12', q{});
    local $case->{start} = $trial->state;
    $trial->interrupted(calls => ['rename'], path => '/data/pg_wal$', kill_at => 2);
    my $result = $trial->run('resume');
    exits($result, 0, 'a loan that was on its way home is resumed');
    my $aside = $cluster->path('pg_reltool.left_of_wal');
    like($result->{stderr}, qr/pg_reltool[.]left_of_wal/, 'it says what it has set aside');
    ok(-e "$aside/lost+found/#12", 'the lost file is kept there');
    remove_tree($aside);
    no_flaws([ $trial->flaws_after_resume ], 'nothing else is left');

    $case = $trial->choose('move of the WAL');
    make_dir($cluster->path('pg_wal/lost+found'));
    exits($trial->run(@{ $case->{command} }), 0, 'an empty one');
    no_flaws([ $trial->flaws_after_resume ], '... is removed');
};

subtest 'a start script makes pg_wal between the renames of a move' => sub {
    $trial->choose('move of the WAL');
    $trial->interrupted(calls => ['rename'], path => '/data/pg_wal$');
    make_dir($cluster->path($_)) for qw(pg_wal pg_wal/archive_status);
    my $file   = write_file($cluster->path('pg_wal/00000002.history'), q{});
    my $result = $trial->run('resume');
    like("$result->{exit} $result->{stderr}", qr/\A3 .*in the way/s, 'a file in it is not removed');
    unlink $file;
    no_flaws([ $trial->flaws_after_resume ], 'empty directories are');
};

subtest 'lent files that do not fit back' => sub {
    my $case = $trial->choose('loan of relations');
    $trial->interrupted;
    ok(links_in($cluster->path('base/*/*')), 'some are on loan');
    my $free   = $case->{quota}{ $cluster->datadir } - tree_bytes($cluster->datadir);
    my $junk   = write_file($cluster->path('junk'), 'x' x $free);
    my $result = $trial->run('resume');
    like("$result->{exit} $result->{stderr}", qr/\A3 .*Free some space/s, 'the fence stays');

    rename $junk, make_dir($cluster->path('base/pgsql_tmp')) . '/pgsql_tmp1.0'
      or BAIL_OUT("rename: $!");
    my $full = $trial->state;
    for my $command (qw(reclaim resume)) {
        exits($trial->restore($full)->run($command), 0, "$command frees their room first");
        no_flaws([ $trial->flaws_after_resume ], '... and all is back');
    }
};

# What a failed sync leaves in the kernel's cache looks like a lifted fence.
subtest 'a full btrfs refuses the last sync' => sub {
    my $case = $trial->choose('loan of relations');
    my %shim = (calls => [qw(write sync)], path => '/data/PG_VERSION$', errno => 'ENOSPC');
    my $last_call = @{ $trial->run(@{ $case->{command} }, { shim => \%shim })->{calls} };
    $trial->choose('loan of relations');
    my $result = $trial->run(@{ $case->{command} }, { shim => { %shim, fail_at => $last_call } });
    exits($result, 0);
    like(
        join(q{ }, map { $_->{hit} ? "failed-$_->{kind}" : $_->{kind} } @{ $result->{calls} }),
        qr/failed-sync .*write sync\z/,
        'the version is written and synced again'
    );
};

# The last write to pg_control is that of the shutdown checkpoint.
sub with_slow_shutdown {
    my ($name, $seconds, @command) = @_;
    my %shim = (program => 'postgres', calls => ['write'], path => '/pg_control$');
    $trial->choose($name);
    my $writes = @{ $trial->run(@command, { shim => \%shim })->{calls} };
    $trial->choose($name);
    my $result =
      $trial->run(@command, { shim => { %shim, sleep_at => $writes, seconds => $seconds } });
    ok($result->{hit}, 'the server sleeps in its last checkpoint');
    is($cluster->controldata->{'Database cluster state'}, 'shut down', 'it is not taken to hang');
    no_flaws([ $trial->flaws ], 'every row is there');
    return $result;
}

subtest 'a slow shutdown after a recovery' => sub {
    exits(with_slow_shutdown('recovery', 3, 'rescue'), 0);
};

subtest 'a slow shutdown after a statement that fails' => sub {
    plan skip_all => 'it waits for 22 seconds' if !thorough();
    exits(
        with_slow_shutdown(
            'statements', 22,
            qw(rescue --allow-unlogged-loss),
            '--execute=TABLE nil'
        ),
        2
    );
};

done_testing();
