# What --wal=archive refuses, what it keeps in pg_wal, and who can follow it.
use strict;
use warnings;

use File::Basename qw(basename);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::DryRun qw(agrees_ok);
use Reltool::Test;
use Test::More;

my @VACUUM = qw(vacuum -t t --wal=archive --wal-compression=none --no-sync);
my $TABLE  = <<~'SQL';
    CREATE TABLE t AS SELECT generate_series(1, 6000) id, repeat('x', 1100) pad;
    DELETE FROM t WHERE id % 7 = 1 OR id > 5500
    SQL
my %SMALL = (wal_recycle => 'off', min_wal_size => '2MB');

my $source = Reltool::Cluster->new(archive => 1, wal_segsize => 1, conf => \%SMALL)->start;
$source->psql($TABLE);
my $standby = $source->standby;
$source->archive_wal;
$source->psql('CHECKPOINT');
my $file    = $source->relation_path('t') =~ s{.*/data/}{}r;
my $cluster = $source->stop->copy;

sub names_in {
    my ($directory) = @_;
    return grep { /^\w{24}$/ } map { basename($_) } glob "$directory/*";
}

sub refuses {
    my ($name, $settings, $words, $message) = @_;
    my $conf = $cluster->path('postgresql.conf');
    my $text = read_file($conf);
    $cluster->configure(%{$settings});
    my $before = $cluster->fingerprint;
    for my $dry ([], ['-n']) {
        my $run = $cluster->reltool(@{$words}, @{$dry});
        ok($run->{exit} == 1 && $run->{stderr} =~ $message, "$name @{$dry}") or diag($run->{stderr});
    }
    is_deeply($cluster->fingerprint, $before, '... before any change');
    return write_file($conf, $text);
}

refuses('archive_mode=off', { archive_mode    => 'off' },  \@VACUUM, qr/is off.*--spool-wal/s);
refuses('an empty command', { archive_command => q{} },    \@VACUUM, qr/in use.*--archive-command/s);
refuses('an idle one',      { archive_command => 'true' }, \@VACUUM, qr/throw the WAL away/);
refuses('a library', { archive_library => 'basic_archive' }, \@VACUUM, qr/its archive_library/)
  if $cluster->major >= 15;
refuses('an undo file', {}, [ @VACUUM, '--undo-file', $cluster->dir . '/undo' ], qr/other WAL under/);
refuses('a spool alone', {}, [qw(vacuum --spool-wal=spool)], qr/needs --wal=archive/);
refuses('a spool within', {}, [ @VACUUM, '--spool-wal', $cluster->path('spool') ], qr/spool/);
$cluster->start->psql(q{SELECT pg_create_physical_replication_slot('s', true)});
$cluster->stop;
refuses('a slot', {}, \@VACUUM, qr/slot "s" needs the run's WAL.*--drop-slot=s/s);

subtest 'a command that reads nothing' => sub {
    my $run = $cluster->reset_to($source)->reltool(@VACUUM, '--archive-command=test -f %p');
    exits($run, 2, 'stops the run');
    like($run->{stderr}, qr/succeeded without reading (\w{24})/, '... which says so');
    ok((() = glob $cluster->path('pg_wal/archive_status/*.ready')), '... and the server gets the WAL');
};

sub ready_names {
    return map { basename($_, '.ready') } glob $cluster->path('pg_wal/archive_status/*.ready');
}

# A cluster with several segments that wait, and a table that is still to be vacuumed.
sub with_backlog {
    $cluster->reset_to($source)->configure(archive_command => 'false')->start;
    $cluster->psql(q{SELECT pg_logical_emit_message(true, '', repeat('x', 4 << 20))});
    $cluster->stop->remove_spare_segments;
    return ready_names();
}

subtest 'older WAL that the command does not read' => sub {
    my @backlog = with_backlog();
    my $waiting = $cluster->copy;
    my $run     = $cluster->reltool_json(@VACUUM, '--archive-command=test -f %p');
    exits($run, 2, 'a command that reads nothing');
    is($run->{json}{wal_files_archived}, 0, '... has archived nothing');
    is_deeply([ (ready_names())[ 0 .. $#backlog ] ], \@backlog, '... and all still waits');
    is_deeply([ grep { !-e $cluster->path("pg_wal/$_") } @backlog ], [], '... in pg_wal');

    $run = $cluster->reset_to($waiting)->reltool(qw(truncate -t t --wal=archive), '--archive-command=test -f %p');
    like($run->{stderr}, qr/success for ${\ scalar @backlog} waiting WAL files without reading/,
        'a run that fills no segment warns');
    is_deeply([ ready_names() ], \@backlog, '... and leaves them');

    # As after a background process has pushed ahead.
    $cluster->reset_to($waiting);
    write_file($cluster->archive_dir . "/$_", read_file($cluster->path("pg_wal/$_"))) for @backlog;
    $run = $cluster->reltool(@VACUUM, '--archive-command=test -f ../archive/%f || cp %p ../archive/%f');
    exits($run, 0, 'a command that has them already, and reads the next');
    is_deeply([ ready_names() ], [], '... is believed');
    unlike($run->{stderr}, qr/without reading/, '... with no warning');
    $waiting->destroy;
};

sub archive_is_whole {
    my $first    = $source->controldata->{q{Latest checkpoint's REDO WAL file}};
    my $current  = $cluster->controldata->{q{Latest checkpoint's REDO WAL file}};
    my @archived = map { hex substr $_, 16 } grep { $_ ge $first } names_in($cluster->archive_dir);
    cmp_ok(scalar @archived, '>', 3, '... hands over what was left');
    return is_deeply(\@archived, [ hex(substr $first, 16) .. hex(substr $current, 16) - 1 ], '... with no gap');
}

subtest 'a failure with archive_mode=off' => sub {
    my @compact = qw(compact -t t --wal=archive --wal-compression=none --no-sync);
    my $working = '--archive-command=cp %p ../archive/%f';
    my $reset   = sub {
        unlink glob $cluster->reset_to($source)->archive_dir . '/*';
        return $cluster->configure(archive_mode => 'off')->remove_spare_segments;
    };
    for my $next (\@compact, \@VACUUM) {
        my $run = $reset->()->reltool(@compact, '--archive-command=false %p');
        exits($run, 2, 'a command fails');
        like($run->{stderr}, qr/again before the server starts/, '... and the hint says what is at stake');
        exits($cluster->reltool(@{$next}, $working), 0, "the next $next->[0]");
        archive_is_whole();
    }

    my $kill = { calls => ['open'], path => '\.ready$', kill_at => 1 };
    ok($reset->()->reltool(@compact, $working, { shim => $kill })->{signal}, 'a run is killed before its first offer');
    exits($cluster->reltool(qw(resume --wal=write --no-sync)), 0, '... and resumed with --wal=write');
    exits($cluster->reltool(@compact, $working), 0, 'the next run');
    archive_is_whole();

    my @writing = grep { !/archive/ } @compact;
    my $midway  = { calls => ['write'], path => 'pg_wal/0', kill_at => 3 };
    ok($reset->()->reltool(@writing, { shim => $midway })->{signal}, 'a run with --wal=write is killed');
    ok($cluster->reltool(qw(resume --wal=archive), '--archive-command=kill -9 $PPID; false %p')->{signal},
        '... and so is a resume that archives');
    exits($cluster->reltool(qw(resume --no-sync)), 0, '... but not a plain one');
    exits($cluster->reltool(@compact, $working), 0, 'the next run');
    archive_is_whole();
};

subtest 'a dry run' => sub {
    my ($dry, $run) = agrees_ok($cluster->reset_to($source), [ grep { $_ ne '--no-sync' } @VACUUM ]);
    cmp_ok($run->{wal_files_archived}, '>', $dry->{wal_files_archived}, 'does not count the files');
};

subtest 'the last segment' => sub {
    for my $mode (qw(on off)) {
        $cluster->reset_to($source)->configure(archive_mode => $mode);
        my $run = $cluster->reltool(@VACUUM, '--archive-command=cp %p ../archive/%f');
        exits($run, 0, "archive_mode=$mode");
        is($run->{stderr} =~ /nothing archives the segment in which the run ends/ ? 'off' : 'on',
            $mode, '... a warning if no server will archive it');
    }
};

subtest 'older WAL' => sub {
    my $undo = $cluster->reset_to($source)->dir . '/undo';
    exits($cluster->reltool((grep { !/archive/ } @VACUUM), "--undo-file=$undo"), 0, 'is left ready');
    my @ready = ready_names();
    my $run   = $cluster->reltool(qw(truncate -t t --wal=archive),
        '--archive-command=cp %p ../archive/%f && echo %f >> ../order');
    exits($run, 0, 'and archived by the next run');
    is(read_file($cluster->dir . '/order'), join(q{}, map { "$_\n" } @ready), '... in order');
    like($cluster->reltool('undo', $undo)->{stderr}, qr/has been archived/, 'which rules out undo');
};

sub segments_gone {
    my %here = map { $_ => 1 } names_in($cluster->path('pg_wal'));
    my %old  = map { $_ => 1 } names_in($source->archive_dir);
    return join q{}, map { $here{$_} ? 'k' : 'g' } grep { !$old{$_} } names_in($cluster->archive_dir);
}

subtest 'what stays in pg_wal' => sub {
    $cluster->reset_to($source)
      ->configure($cluster->major < 13 ? (wal_keep_segments => 2) : (wal_keep_size => '2MB'));
    exits($cluster->reltool(@VACUUM), 0, 'with a keep setting');
    like(segments_gone(), qr/^g+k{2,3}$/, '... that many at the end');
    return if $cluster->major < 17;

    my $run = $cluster->reset_to($source)->configure(summarize_wal => 'on')->reltool(@VACUUM);
    like($run->{stderr}, qr/stays in pg_wal for the summarizer/, 'with summarize_wal');
    like(segments_gone(), qr/^k{6,}$/, '... all');
};

# A summarizer that is turned on afterwards would stop at a gap for ever.
subtest 'no gap is left in pg_wal' => sub {
    my $first_gap = sub {
        my @numbers = map { hex substr $_, 16 } names_in($cluster->path('pg_wal'));
        return (grep { $numbers[$_] != $numbers[0] + $_ } 0 .. $#numbers)[0];
    };
    my $old  = $source->controldata->{q{Latest checkpoint's REDO WAL file}};
    my $kill = { calls => ['unlink'], path => "pg_wal/$old\$", kill_at => 1 };
    ok($cluster->reset_to($source)->reltool(@VACUUM, { shim => $kill })->{signal}, 'a run is killed at its end');
    ok($first_gap->(), '... with a gap');
    exits($cluster->reltool(qw(resume --no-sync)), 0, 'resume');
    is($first_gap->(), undef, '... closes it');

    $cluster->reset_to($source)->configure(archive_mode => 'off');
    unlink glob $cluster->path('pg_wal/archive_status/*');
    exits($cluster->reltool(@VACUUM, '--archive-command=cp %p ../archive/%f'), 0, 'with archive_mode=off');
    is($first_gap->(), undef, '... there is none either');

    my ($oldest) = with_backlog();
    link $cluster->path("pg_wal/$oldest"), $cluster->dir . '/link' or die "link: $!\n";
    $cluster->start->psql('CREATE TABLE small AS SELECT 1; DELETE FROM small');
    $cluster->stop->remove_spare_segments;
    exits($cluster->reltool(qw(vacuum -t small --wal=archive), '--archive-command=cp %p ../archive/%f'),
        0, 'with an old segment that cannot be reused');
    is($first_gap->(), undef, '... nor after that');

    my @backlog = with_backlog();
    $cluster->start->psql('CREATE TABLE small AS SELECT 1; DELETE FROM small');
    $cluster->stop->remove_spare_segments->configure(archive_mode => 'off');
    unlink $cluster->path("pg_wal/archive_status/$backlog[0].ready") or die "unlink: $!\n";
    exits($cluster->reltool(qw(vacuum -t small --wal=archive), '--archive-command=cp %p ../archive/%f'),
        0, 'with one that nothing waits for');
    is($first_gap->(), undef, '... nor after that');
    return if $cluster->major < 17;

    exits($cluster->reset_to($source)->reltool(@VACUUM), 0, 'after a run');
    $cluster->configure(summarize_wal => 'on')->start->psql('CREATE TABLE later (); CHECKPOINT');
    my $redo = $cluster->psql('SELECT redo_lsn FROM pg_control_checkpoint()');
    ok($cluster->poll("SELECT summarized_lsn >= '$redo' FROM pg_get_wal_summarizer_state()"),
        '... a new summarizer catches up');
    $cluster->crash;
};

# As in a copy that pg_basebackup made from a standby. The server would archive it all the same.
subtest 'a segment that is marked as done before it is filled' => sub {
    my $current = $source->controldata->{q{Latest checkpoint's REDO WAL file}};
    my $third   = substr($current, 0, 16) . sprintf '%08X', 2 + hex substr $current, 16;
    for my $mode (qw(write archive)) {
        my $status = $cluster->reset_to($source)->path('pg_wal/archive_status');
        unlink grep { basename($_) gt $current } glob $cluster->path('pg_wal/0*');
        write_file("$status/$_.done", q{}) for $current, $third;
        exits($cluster->reltool((grep { !/archive/ } @VACUUM), "--wal=$mode"), 0, "--wal=$mode");
        ok(-e "$status/$_.ready" || -e $cluster->archive_dir . "/$_", '... archives it')
          for $current, $third;
    }
};

my $MB = 2**20;

sub place {
    my ($stopped) = @_;
    return hex($stopped->controldata->{'Latest checkpoint location'} =~ s{.*/}{}r) % $MB;
}

# Adds WAL to $padded until the checkpoint of a run on its copy reaches from one segment into the next.
# Each try moves the run's start by what its end has missed, less the headers of the WAL's pages.
sub run_to_boundary {
    my ($padded, @words) = @_;
    my $wanted = $MB - 56;
    my ($at, $start, $run);
    for (1 .. 8) {
        $padded->start;
        $padded->psql(<<~"SQL") if defined $start;
            DO \$\$ DECLARE gap int; BEGIN
                PERFORM pg_switch_wal();
                LOOP
                    gap := $start - (pg_current_wal_insert_lsn() - '0/0') % $MB;
                    EXIT WHEN gap <= 0;
                    PERFORM pg_logical_emit_message(false, '', repeat('x',
                        CASE WHEN gap > 9000 THEN 8000 WHEN gap > 200 THEN 80 ELSE greatest(gap - 51, 0) END));
                END LOOP;
            END \$\$
            SQL
        my $current = $padded->stop->controldata->{q{Latest checkpoint's REDO WAL file}};
        unlink grep { basename($_) ne $current } glob $padded->path('pg_wal/0*');
        unlink $cluster->dir . '/undo';
        $run = $cluster->reset_to($padded)->reltool(@words);
        $at  = place($cluster);
        last if abs($at - $wanted) < 48;
        $start = (place($padded) + $wanted - $at) % $MB & ~7;
    }
    cmp_ok(abs($at - $wanted), '<', 48, 'the run ends so');
    exits($run, 0);
    return $at;
}

subtest 'a checkpoint that reaches from one segment into the next' => sub {
    my $padded = $source->copy->configure(archive_mode => 'off');
    my @words  = (@VACUUM, '-j1', '--archive-command=cat %p >/dev/null');
    my $at     = run_to_boundary($padded, @words);
    ok($cluster->try_start, 'and the server finds its checkpoint') or diag($cluster->log_text);
    $cluster->crash;

    # The final state is saved by then, and the checkpoint's first segment is handed over.
    $cluster->reset_to($padded);
    my $kill = { calls => ['write'], path => 'pg_control$', kill_at => 2 };
    ok($cluster->reltool(@words, { shim => $kill })->{signal}, 'a run is killed at its end');
    exits($cluster->reltool(qw(resume --no-sync)), 0, 'resume');
    is(place($cluster), $at, '... ends there too');
    ok($cluster->try_start, '... and keeps the checkpoint') or diag($cluster->log_text);
    $cluster->crash;

    $padded->start->psql('CREATE TABLE small WITH (autovacuum_enabled = off) AS SELECT 1; DELETE FROM small');
    $padded->stop;
    my $undo = $cluster->dir . '/undo';
    for my $table (qw(small t)) {
        run_to_boundary($padded, qw(vacuum -j1 --wal-compression=none --no-sync -t), $table, "--undo-file=$undo");
        my $run = $cluster->reltool_json(qw(truncate -t pg_am --wal=archive), $words[-1]);
        is($run->{json}{wal_files_archived}, 1, "after such a run on $table, another archives that segment alone");
        like($cluster->reltool('undo', $undo)->{stderr}, qr/has been archived/, '... which rules out undo');
    }
    $padded->destroy;
};

subtest 'a standby with a restore_command, and a command that makes links' => sub {
    exits($source->reltool(@VACUUM, '--archive-command=ln %p ../archive/%f'), 0, 'the run');
    $standby->configure(restore_command => 'cp ' . $source->archive_dir . '/%f %p');
    $source->start->wait_for_replay($standby->start);
    is(-s $standby->path($file), -s $source->path($file), 'the standby has followed');
    is($standby->psql('SELECT sum(id) FROM t'), $source->psql('SELECT sum(id) FROM t'), '... rightly');
};

done_testing();
