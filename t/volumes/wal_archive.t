# --wal=archive on a really full volume. The proof is a restore of an older backup through the archive.
use strict;
use warnings;

use File::Basename qw(basename);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Campaign qw(thorough);
use Reltool::Test;
use Reltool::Volume qw(need_volumes file_systems);
use Test::More;

need_volumes();

my $MB = 2**20;

# A third of its rows are dead, and its pages do not compress.
my $source = Reltool::Cluster->new(
    archive     => 1,
    wal_segsize => 1,
    conf        => { wal_recycle => 'off', min_wal_size => '2MB' }
)->start;
$source->psql(<<~'SQL');
    CREATE TABLE t (id int PRIMARY KEY, filler bytea);
    INSERT INTO t SELECT i, (SELECT string_agg(sha512(int4send(i * 16 + j)), '')
                             FROM generate_series(1, 15) j)
    FROM generate_series(1, 9000) i;
    DELETE FROM t WHERE id % 3 = 0
    SQL
my $backup = $source->base_backup;
$source->archive_wal;
$source->psql('CHECKPOINT');
my $file = $source->relation_path('t') =~ s{.*/data/}{}r;
my $rows = snapshot($source->stop, tables => ['t'], catalogs => 0);
my $redo_file = $source->controldata->{q{Latest checkpoint's REDO WAL file}};
unlink grep { basename($_) ne $redo_file } glob $source->path('pg_wal/0*');
unlink glob $source->archive_dir . '/*.part';

# The command refuses to overwrite, and fails once the archive has as many files as "limit" says.
sub on_volume {
    my ($free, $type) = @_;
    $type //= 'tmpfs';
    my $volume  = Reltool::Volume->new(type => $type, megabytes => $type eq 'xfs' ? 320 : 110);
    my $cluster = $source->copy->move_to($volume);
    my ($dir, $archive) = ($cluster->dir, $cluster->archive_dir);
    write_file("$dir/limit", "9999\n");
    write_file("$dir/archive.sh", <<~"SH");
        if [ \$(ls $archive | wc -l) -ge \$(cat $dir/limit) ]; then
            echo 'the archive is away'; [ -e $dir/signal ] && kill -9 \$PPID; exit 7
        fi
        test ! -f $archive/\$2 && cp \$1 $archive/\$2
        SH
    $cluster->configure(archive_command => "sh $dir/archive.sh %p %f; exit \$?");
    make_dir("$dir/journal");
    $volume->fill(leave => $free) if defined $free;
    return ($cluster, $volume);
}

sub fail_after {
    my ($cluster, $more) = @_;
    my $count = () = glob $cluster->archive_dir . '/*';
    return write_file($cluster->dir . '/limit', $count + $more . "\n");
}

sub run_on {
    my ($cluster, $command, @words) = @_;
    return $cluster->reltool_json($command, qw(-t t --journal-dir), $cluster->dir . '/journal', @words);
}

# Starts the server with room, which archives what is left, and restores the backup to the end.
sub archive_is_whole {
    my ($cluster, $volume, %options) = @_;
    my $size = -s $cluster->path($file);
    if (!$options{as_it_is}) {
        remove_tree($volume->filler_dir);
        fail_after($cluster, 9999);
        $cluster->start->archive_wal;
        $cluster->stop;
    }
    my $restored = $backup->copy->restore_from($cluster, archive_mode => 'off')->start;
    ok($restored->wait_for_recovery, 'an older backup is restored') or diag($restored->log_text);
    is(-s $restored->stop->path($file), $size, '... with the table as long as on the primary');
    like($restored->log_text, qr/restored log file "\Q@{[ newest($cluster) ]}\E"/, '... to the end');
    judge_ok($restored, $rows, '... and valid', in_place => 1);
    $_->destroy for $restored, $cluster, $volume;
    return;
}

sub newest {
    my ($cluster) = @_;
    return basename((grep { /\/\w{24}$/ } glob $cluster->archive_dir . '/*')[-1]);
}

for my $type (file_systems(thorough() ? qw(tmpfs ext4 xfs) : 'tmpfs')) {
    subtest "compact on $type with no byte free" => sub {
        my ($cluster, $volume) = on_volume(0, $type);
        my $plain = run_on($cluster, 'compact');
        like($plain->{stderr}, qr/room for the WAL.*--wal=archive/s, '--wal=write is refused');

        my @foreseen = map { run_on($cluster, qw(compact --wal=archive), $_) } qw(-n --estimate);
        exits($_, 0, 'a look ahead admits the run') for @foreseen;
        cmp_ok(relation_in($foreseen[1], 't')->{peak_disk_bytes}, '<', 3 * $MB, '... and counts on reuse');

        my $run = run_on($cluster, qw(compact --wal=archive));
        exits($run, 0, '--wal=archive does it');
        is($run->{json}{wal_mode}, 'archive', '... and says so');
        like($run->{stderr}, qr/neither a slot nor a restore_command/, '... with a warning');
        cmp_ok($run->{json}{wal_bytes}, '>', 1.5 * $run->{json}{bytes_freed}, 'it logs more than it frees');
        cmp_ok($run->{json}{wal_bytes}, '<=', $foreseen[0]{json}{wal_budget_bytes}, '... within its budget');
        cmp_ok($run->{json}{wal_files_archived}, '>=', 5, '... and archives that');
        cmp_ok($_->{json}{pg_wal_growth_bytes}, '<=', 2 * $MB, '... in two segments') for $run, $foreseen[0];
        ok(!-e $cluster->path("pg_wal/$redo_file"), 'the old checkpoint goes at the end');
        judge_ok($cluster, $rows);
        archive_is_whole($cluster, $volume, as_it_is => 1);
    };
}

subtest 'the command fails in the middle of a vacuum' => sub {
    my ($cluster, $volume) = on_volume(2.25 * $MB);
    fail_after($cluster, 3);
    my $run = run_on($cluster, qw(vacuum --wal=archive));
    exits($run, 2, 'the run stops');
    like($run->{stderr}, qr/failed on \w{24} with exit status 7.*is away.*No resume is needed/s, '... and says why');
    is($run->{json}{wal_files_archived}, 3, '... and how far it got');
    exits($cluster->reltool('status'), 0, 'the server may start');

    fail_after($cluster, 0);
    my $before = $cluster->fingerprint;
    remove_tree($volume->filler_dir);
    exits(run_on($cluster, qw(vacuum --wal=archive)), 1, 'the next run fails at the older segment');
    is_deeply($cluster->fingerprint, $before, '... before any change');

    fail_after($cluster, 9999);
    exits(run_on($cluster, qw(vacuum --wal=archive)), 0, 'once that is fixed, it goes through');
    archive_is_whole($cluster, $volume);
};

subtest 'the command fails while a compaction is logged' => sub {
    my ($cluster, $volume) = on_volume(0);
    fail_after($cluster, 0);
    my $run = run_on($cluster, qw(compact --wal=archive));
    exits($run, 3, 'at the first segment: unfinished');
    like($run->{stderr}, qr/exit status 7.*pg_reltool resume/s, '... with a way on');

    fail_after($cluster, 2);
    write_file($cluster->dir . '/signal', q{});
    $run = $cluster->reltool('resume');
    exits($run, 3, 'resume archives too, until the command is killed');
    like($run->{stderr}, qr/failed on \w{24} with signal 9/, '... and says so');
    unlink $cluster->dir . '/signal';

    fail_after($cluster, 9999);
    my $shim = { calls => ['rename'], path => '[.](ready|done)$', kill_at => 1, program => 'pg_reltool' };
    ok($cluster->reltool('resume', { shim => $shim })->{signal}, 'a kill follows a success');
    $run = $cluster->reltool('resume');
    exits($run, 3, 'the command then refuses to overwrite');
    my ($name) = $run->{stderr} =~ /If the archive has (\w{24}) already.*rename/;
    is(read_file($cluster->archive_dir . "/$name"), read_file($cluster->path("pg_wal/$name")), 'the two are the same');
    my $status = $cluster->path("pg_wal/archive_status/$name");
    ok(rename("$status.ready", "$status.done"), 'so the hint is followed');

    my $spool = $cluster->dir . '/spool';
    exits($cluster->reltool(qw(resume --wal=archive --spool-wal), $spool), 0, 'the rest is spooled');
    cmp_ok(scalar(() = glob $cluster->path('pg_wal/0*')), '<=', 3, '... and no surplus segment stays');
    remove_tree($volume->filler_dir);
    exits($cluster->reltool('unspool', $spool), 0, 'unspool');
    archive_is_whole($cluster, $volume, as_it_is => 1);
};

# The table's WAL must fit and that of its TOAST table not. Where that is depends on the server.
subtest 'the command fails before the values of a dropped column are removed' => sub {
    for my $free (1 .. 4) {
        my ($cluster, $volume) = on_volume();
        $cluster->start->psql(<<~'SQL');
            ALTER TABLE t ADD gone bytea, ADD kept bytea;
            ALTER TABLE t ALTER gone SET STORAGE EXTERNAL, ALTER kept SET STORAGE EXTERNAL;
            UPDATE t SET kept = filler || filler || filler,
                         gone = CASE WHEN id % 5 = 0 THEN filler || filler || filler END
            WHERE id < 2000;
            ALTER TABLE t DROP gone
            SQL
        $cluster->archive_wal;
        my $before = snapshot($cluster->stop, tables => ['t'], catalogs => 0);
        fail_after($cluster, 0);
        $volume->fill(leave => $free * $MB);
        my $run = run_on($cluster, qw(compact --wal=archive));
        like($run->{stderr}, qr/error: [^\n]*exit status 7.*is away/s, "with $free MB, the command is the cause");
        unlike($run->{stderr}, qr/summarize_wal|--wal=skip/, '... and nothing else is blamed');
        if ($run->{stderr} !~ /skipped \S*pg_toast\S* its WAL may take/) {
            $_->destroy for $cluster, $volume;
            next;
        }
        exits($run, 3, 'the values are still owed');
        fail_after($cluster, 9999);
        remove_tree($volume->filler_dir);
        exits($cluster->reltool('resume'), 0, 'once the command is fixed, resume finishes');
        judge_ok($cluster, $before, 'the judge', toast => 'none dropped');
        $_->destroy for $cluster, $volume;
        return;
    }
    fail('the TOAST table was never left without room');
};

subtest 'waiting files that the command does not read give no room' => sub {
    my ($cluster, $volume) = on_volume();
    fail_after($cluster, 0);
    $cluster->start;
    $cluster->psql('SELECT txid_current(); SELECT pg_switch_wal(); CHECKPOINT') for 1 .. 4;
    $cluster->stop;
    $volume->fill(leave => 0);
    my $run = run_on($cluster, qw(vacuum --wal=archive), '--archive-command=echo %p');
    exits($run, 2, 'the run stops');
    like($run->{stderr}, qr/without reading any.*hint: [^\n]*files that wait in pg_wal/s, '... and points to them');
    archive_is_whole($cluster, $volume);
};

# As after a copy that leaves out zeros. Writing into one takes blocks.
subtest 'old segments that are holes' => sub {
    my ($cluster, $volume) = on_volume();
    for my $back (1 .. 3) {
        my $name = substr($redo_file, 0, 16) . sprintf '%08X', hex(substr $redo_file, 16) - $back;
        write_file($cluster->path($_), q{}) for "pg_wal/$name", "pg_wal/archive_status/$name.done";
        truncate $cluster->path("pg_wal/$name"), $MB or BAIL_OUT("$name: $!");
    }
    $volume->fill(leave => 0.5 * $MB);
    my $run = run_on($cluster, qw(vacuum --wal=archive));
    exits($run, 1, 'are no room');
    like($run->{stderr}, qr/not enough room for the WAL/, '... for the WAL');
    $_->destroy for $cluster, $volume;
};

subtest 'a rescue that spools older WAL and its own' => sub {
    my ($cluster, $volume) = on_volume();
    fail_after($cluster, 0);
    $cluster->start->psql('SELECT pg_switch_wal(); CHECKPOINT');
    $cluster->stop;
    $volume->fill(leave => 0);
    my $run = $cluster->reltool_json(qw(rescue --target-free=8MB --wal=archive --spool-wal),
        $cluster->dir . '/spool', '--journal-dir', $cluster->dir . '/journal');
    is(scalar(grep { /spool has the only copy/ } @{ $run->{json}{warnings} }), 2, 'does both');
    for my $step ('pg_reltool unspool', 'restore_command =') {
        is(scalar(grep { /$step/ } @{ $run->{json}{next_steps} }), 1, "... and tells of $step once");
    }
    $_->destroy for $cluster, $volume;
};

if (!thorough()) {
    done_testing();
    exit;
}

subtest 'vacuum into a spool, with room for two segments' => sub {
    my ($cluster, $volume) = on_volume(1.5 * $MB);
    my @vacuum = (qw(vacuum --wal=archive -Z lz4 --spool-wal), $cluster->dir . '/spool');
    like(run_on($cluster, @vacuum)->{stderr}, qr/With 2(?:[.]0+)? MB free/, 'one is too few');

    remove_tree($volume->filler_dir);
    $volume->fill(leave => 2.25 * $MB);
    my $run = run_on($cluster, @vacuum);
    exits($run, 0, 'two are enough');
    cmp_ok($run->{json}{wal_bytes}, '>', 5 * $MB, '... for many');
    like("@{ $run->{json}{next_steps} }", qr/pg_reltool unspool .*lz4 -dc/, 'the next steps');
    remove_tree($volume->filler_dir);
    exits($cluster->reltool('unspool', $vacuum[-1]), 0, 'unspool');
    archive_is_whole($cluster, $volume);
};

subtest 'rescue' => sub {
    my ($cluster, $volume) = on_volume(0);
    my @rescue = (qw(rescue --target-free=2MB --journal-dir), $cluster->dir . '/journal');
    my $plain  = $cluster->reltool_json(@rescue);
    ok((grep { $_->{option} eq '--wal=archive' } @{ $plain->{json}{offers} }), 'it is offered');
    like($plain->{stderr}, qr/hint:.*--wal=archive/, '... in the hint too');

    my $run = $cluster->reltool_json(@rescue, '--wal=archive');
    exits($run, 0, '... and reaches the target');
    cmp_ok($volume->free_bytes, '>=', 2 * $MB, '... in fact');
    archive_is_whole($cluster, $volume);
};

subtest 'a run that began with --wal=write, and a command that outlives a kill' => sub {
    my ($cluster, $volume) = on_volume(9 * $MB);
    my $shim = { calls => ['write'], path => '/pg_wal/0', kill_at => 9 };
    ok(run_on($cluster, 'compact', { shim => $shim })->{signal}, 'the run is killed');
    my @segments = glob $cluster->path('pg_wal/0*');
    unlink @segments[ 5 .. $#segments ];
    $volume->fill(leave => 0);
    like($cluster->reltool('resume')->{stderr}, qr/resume --wal=archive/, 'resume has no room');

    my $go = $cluster->dir . '/go';
    $cluster->reltool(qw(resume --wal=archive),
        "--archive-command=exec >/dev/null 2>&1; kill -9 \$PPID; until [ -e $go ]; do sleep 0.1; done <%p");
    my $run = $cluster->reltool(qw(resume --wal=archive));
    write_file($go, q{});
    like($run->{stderr}, qr/is still running/, 'nothing is archived beside that command');
    exits($cluster->reltool(qw(resume --wal=archive)), 0, '... and all of it afterwards');
    archive_is_whole($cluster, $volume, as_it_is => 1);
};

subtest 'many small tables, side by side' => sub {
    my ($cluster, $volume) = on_volume();
    $cluster->start->psql(join q{}, map { <<~"SQL" } 1 .. 80);
        CREATE TABLE small$_ AS SELECT * FROM t LIMIT 150;
        DELETE FROM small$_ WHERE id % 4 = 0;
        SQL
    $cluster->archive_wal;
    my $all = snapshot($cluster->stop, tables => [ map { "small$_" } 1 .. 80 ], catalogs => 0);
    my $current = $cluster->controldata->{q{Latest checkpoint's REDO WAL file}};
    unlink grep { basename($_) ne $current } glob $cluster->path('pg_wal/0*');
    $volume->fill(leave => 2.25 * $MB);
    my $run = $cluster->reltool_json(qw(compact -t small* -j4 --wal=archive --journal-dir), $cluster->dir . '/journal');
    exits($run, 0, 'compact');
    cmp_ok($run->{json}{wal_files_archived},  '>=', 6,       '... archives many segments');
    cmp_ok($run->{json}{pg_wal_growth_bytes}, '<=', 2 * $MB, '... through two');
    my $restored = $backup->copy->restore_from($cluster, archive_mode => 'off');
    judge_ok($restored, $all, 'a restore has them all');
    $_->destroy for $restored, $cluster, $volume;
};

subtest 'resume --wal=skip' => sub {
    my ($cluster, $volume) = on_volume(0);
    fail_after($cluster, 3);
    exits(run_on($cluster, qw(compact --wal=archive)), 3, 'the run is unfinished');
    my $archived = newest($cluster);
    exits($cluster->reltool(qw(resume --wal=skip)), 0, 'and is finished without WAL');
    cmp_ok($cluster->controldata->{q{Latest checkpoint's REDO WAL file}}, 'gt', $archived, '... past the archive');
    remove_tree($volume->filler_dir);
    fail_after($cluster, 9999);
    $cluster->start->archive_wal;
    judge_ok($cluster->stop, $rows);
    my $restored = $backup->copy->restore_from($cluster, archive_mode => 'off');
    $restored->wait_for_recovery if $restored->try_start;
    like($restored->log_text, qr/unknown op code 240/, 'a restore gets as far as the barrier');
};

subtest 'a command that hangs' => sub {
    my ($cluster, $volume) = on_volume(2.25 * $MB);
    my $run = run_on($cluster, qw(vacuum --wal=archive), '--archive-command=kill $PPID; sleep 999 <%p');
    exits($run, 2, 'does not outlast a stop for ever');
    like($run->{stderr}, qr/hung on/, '... and is named');
    archive_is_whole($cluster, $volume);
};

done_testing();
