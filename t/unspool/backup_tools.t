# unspool and --wal=archive into real backup tools. Each is proven by a restore to a later time.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Campaign qw(thorough);
use Reltool::FullDisk qw(burn_wal paths_with rows);
use Reltool::Test;
use Test::More;

# A distribution's backup tools know the server that it ships, and may not know a newer one.
my ($shipped) = sort glob '/usr/lib/postgresql/1[2-8]/bin/postgres';
plan skip_all => 'needs the server that goes with the backup tools' if !$shipped;
my $server = server_version($shipped =~ m{/(\d+)/bin});

sub has_program {
    my ($name) = @_;
    return scalar grep { -x "$_/$name" } split /:/, $ENV{PATH};
}

sub new_cluster {
    return Reltool::Cluster->new(server => $server, wal_segsize => 1,
        conf => { archive_mode => 'on' });
}

sub wait_for_archiver {
    my ($cluster) = @_;
    return wait_until('the archiver',
        sub { !(() = glob $cluster->path('pg_wal/archive_status/*.ready')) });
}

# The archiver fails and its WAL is spooled. The server then archives newer WAL ahead of it.
# Returns a time between the two, at which "t" had 4 rows, and the spool.
sub spool_some_wal {
    my ($cluster, $command) = @_;
    my $spool = $cluster->dir . '/spool';
    $cluster->psql('CREATE TABLE t (id serial)');
    burn_wal($cluster->configure(archive_command => 'false')->restart, 3)->psql('CHECKPOINT');
    my $rescue = $cluster->crash->reltool_json(qw(reclaim --no-sync), "--spool-wal=$spool");
    cmp_ok(scalar paths_with($rescue, 'spool'), '>=', 3, 'segments are spooled');
    like("@{ $rescue->{json}{next_steps} }", qr/new base backup/, '... with advice beforehand');

    $cluster->configure(archive_command => $command)->start->psql('INSERT INTO t VALUES (DEFAULT)');
    my $time = $cluster->psql('SELECT clock_timestamp()');
    wait_for_archiver(burn_wal($cluster, 2));
    return ($time, $spool);
}

sub empties {
    my ($cluster, $spool) = @_;
    my $run = $cluster->reltool_json('unspool', $spool);
    exits($run, 0, 'unspool, while the server runs');
    ok(rmdir($spool) && !-e $cluster->path('pg_wal/pg_reltool.unspool'), '... leaves nothing');
    return $run;
}

# The command gets a run's segments behind its fences. Returns a time after the run, with 4 rows.
sub archive_a_run {
    my ($cluster) = @_;
    $cluster->psql(<<~'SQL');
        DELETE FROM t WHERE id > 4;
        CREATE TABLE wide AS SELECT generate_series(1, 3000) id, repeat('x', 1100) pad;
        DELETE FROM wide WHERE id % 7 = 1
        SQL
    my $run = $cluster->stop->reltool_json(qw(compact -t wide --wal=archive --wal-compression=none));
    exits($run, 0, 'compact --wal=archive');
    cmp_ok($run->{json}{wal_files_archived}, '>=', 3, '... pushes its segments');
    my $time = $cluster->start->psql('SELECT clock_timestamp()');
    wait_for_archiver(burn_wal($cluster, 1));
    return $time;
}

sub without_data {
    my $restored = new_cluster();
    remove_tree($restored->datadir);
    return $restored;
}

sub has_the_rows {
    my ($restored) = @_;
    ok($restored->start(conf => { archive_mode => 'off' })->wait_for_recovery, 'the restore ends')
      or return diag($restored->log_text);
    is(rows($restored), 4, '... with the rows of that time');
    return $restored->destroy;
}

for my $async (qw(n y)) {
    subtest "pgBackRest, with archive-async=$async" => sub {
        plan skip_all => 'pgbackrest is not installed' if !has_program('pgbackrest');
        my $cluster = new_cluster();
        my ($dir, $data) = ($cluster->dir, $cluster->datadir);
        my $config = write_file("$dir/pgbackrest.conf", <<~"CONF");
            [global]
            repo1-path=$dir/repository
            spool-path=$dir/queue
            lock-path=$dir/locks
            log-level-file=off
            compress-type=none
            start-fast=y
            archive-async=$async
            [main]
            pg1-path=$data
            pg1-socket-path=$dir
            pg1-user=postgres
            CONF
        my @tool    = ('pgbackrest', "--config=$config", '--stanza=main');
        my $command = "@tool archive-push %p";
        $cluster->configure(archive_command => $command)->start;
        run_or_die([ @tool, $_ ]) for qw(stanza-create backup);

        my ($time, $spool) = spool_some_wal($cluster, $command);
        empties($cluster, $spool);
        wait_for_archiver(burn_wal($cluster, 1));
        $time = archive_a_run($cluster) if $async eq 'y' || thorough();
        $cluster->stop;

        my $restored = without_data();
        my ($label) = readlink "$dir/repository/backup/main/latest";
        run_or_die(
            [
                @tool, '--pg1-path=' . $restored->datadir,
                "--set=$label", "--target=$time", qw(--type=time --target-action=promote restore)
            ]
        );
        has_the_rows($restored);
        $cluster->destroy;
    };
}

subtest 'Barman' => sub {
    plan skip_all => 'barman or rsync is not installed'
      if grep { !has_program($_) } qw(barman rsync);
    my $cluster = new_cluster();
    my $dir     = $cluster->dir;
    my $user    = getpwuid((stat $dir)[4]);
    my $config  = write_file("$dir/barman.conf", <<~"CONF");
        [barman]
        barman_user = $user
        barman_home = $dir/barman
        log_file = $dir/barman.log
        path_prefix = @{[ $server->bindir ]}
        [main]
        description = main
        conninfo = @{[ $cluster->conninfo ]}
        backup_method = postgres
        immediate_checkpoint = true
        archiver = on
        CONF
    my $barman  = sub { return run_or_die([ 'barman', '--config', $config, @_ ]) };
    my $command = 'rsync -a %p ' . make_dir("$dir/barman/main/incoming") . '/%f';
    $cluster->configure(archive_command => $command)
      ->start->psql('CREATE TABLE first (); SELECT pg_switch_wal()');
    wait_for_archiver($cluster);
    $barman->(qw(archive-wal main));
    $barman->(qw(backup main));

    my ($time, $spool) = spool_some_wal($cluster, $command);
    $barman->(qw(archive-wal main));
    my $run = empties($cluster, $spool);
    like(
        "@{ $run->{json}{next_steps} }",
        qr/archive-wal.*rebuild-xlogdb/,
        'it names the next steps'
    );
    $barman->($_, 'main') for qw(archive-wal rebuild-xlogdb);
    if (thorough()) {
        $time = archive_a_run($cluster);
        $barman->(qw(archive-wal main));
    }
    $cluster->stop;

    my $restored = without_data();
    $barman->(
        'recover', "--target-time=$time", qw(--target-action=promote main latest),
        $restored->datadir
    );
    has_the_rows($restored);
};

done_testing();
