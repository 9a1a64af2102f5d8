# Tables whose XIDs and multixacts lie all over logs that are too long to be kept in memory.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util      qw(sum0 uniq);
use Reltool::Spread qw(spread_updates);
use Reltool::Test;
use Test::More;

plan skip_all => 'this pg_resetwal cannot keep the oldest XID' if !default_server()->can_keep_oldest_xid;

my $ROWS = 20_000;

my $updated = Reltool::Cluster->new->start;
$updated->psql(read_file(checkout() . '/bench/updated.sql'), vars => { rows => $ROWS });
$updated->relation_path('accounts');
$updated->stop;

sub spread {
    my (%options) = @_;
    my $cluster = $updated->copy;
    return spread_updates($cluster, $cluster->relation_path('accounts'), %options);
}

sub calls_on {
    my ($run, $kind, $log) = @_;
    return grep { $_->{kind} eq $kind && $_->{path} =~ m{/$log/} } @{ $run->{calls} };
}

# Options: command, jobs, and those of spread_updates(). Returns the command's run, with its reads.
sub try_case {
    my (%options) = @_;
    my $cluster   = spread(%options);
    my $before    = snapshot($cluster, tables => ['accounts'], catalogs => 0);
    my $run       = $cluster->reltool_json(
        $options{command},
        qw(-d postgres -t accounts),
        "--jobs=$options{jobs}",
        {
            shim    => { calls => [qw(look read)], path => 'pg_xact/|pg_multixact/' },
            wrapper => [ 'sh', '-c', 'ulimit -S -n 256 && exec "$@"', 'sh' ]
        }
    );
    exits($run, 0);
    is(relation_in($run, 'accounts')->{tuples_removed}, $ROWS, 'one version of each row goes');
    judge_ok($cluster, $before);
    $cluster->destroy;
    return $run;
}

subtest 'over 30 million XIDs, of which half aborted' => sub {
    my $run   = try_case(command => 'compact', jobs => 2, xids => 30_000_000, aborts => 0.5);
    my @pages = grep { $_->{length} == 8192 } calls_on($run, read => 'pg_xact');
    is(scalar @pages, 916, 'the threads read each page of pg_xact once between them');
};

my $XIDS = $ENV{RELTOOL_THOROUGH} ? 1_000_000_000 : 100_000_000;

# With one thread, since another that is busy with a page would cause reads by chance.
subtest "with multixacts, over $XIDS XIDs" => sub {
    my $run = try_case(command => 'vacuum', jobs => 1, xids => $XIDS, multixacts => 1);
    cmp_ok(
        sum0(map { $_->{length} } calls_on($run, read => 'pg_xact')),
        '<',
        1.1 * $XIDS / 4,
        'pg_xact is read about once'
    );
    cmp_ok(scalar calls_on($run, read => 'pg_multixact'), '<', $ROWS / 100, 'so is pg_multixact');

    my @opened = map { $_->{path} } calls_on($run, look => 'pg_xact');
    cmp_ok(scalar @opened, '<', 5 * uniq(@opened), 'its files stay open, despite a low soft limit');
};

done_testing;
