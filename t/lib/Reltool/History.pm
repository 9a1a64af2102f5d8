package Reltool::History;

# One random history: a schema, a concurrent workload with crashes and earlier runs, and then a
# command, whose result must pass the judge, match the server's own VACUUM on a copy, and reach a
# standby and a backup that were cloned before it all began. All follows from the seed.

use strict;
use warnings;

use List::Util qw(any sum0);
use Reltool::Cluster;
use Reltool::CrowdedGin qw(crowded_gin);
use Reltool::History::Command;
use Reltool::History::Dice;
use Reltool::History::Restore qw(check_restore);
use Reltool::History::Rows    qw(permanent_tables read_rows);
use Reltool::History::Schema;
use Reltool::History::ServerFlaws qw(drop_overlong_maps without_old_orphans);
use Reltool::History::Sessions;
use Reltool::History::Standby;
use Reltool::Judge  qw(snapshot judge);
use Reltool::Page   qw(line_pointers tuple_count);
use Reltool::Sound  qw(false_alarms);
use Reltool::Reindex qw(bloated_table);
use Reltool::System qw(append_file write_file);
use Time::HiRes     qw(time);

# One database makes copies cheap. The XIDs of a history cross into a new page of pg_xact.
my $TEMPLATE = <<~'SQL';
    CREATE EXTENSION bloom;
    CREATE EXTENSION amcheck;
    CREATE EXTENSION pageinspect;
    CREATE EXTENSION pg_visibility;
    CREATE FUNCTION noise(seed int, parts int) RETURNS text IMMUTABLE LANGUAGE sql AS
        $$ SELECT to_char(seed, 'FM000000') || string_agg(md5(seed || '.' || g), '') FROM generate_series(1, parts) g $$;
    UPDATE pg_database SET datistemplate = false;
    DROP DATABASE template0;
    DROP DATABASE template1;
    DO $$ BEGIN WHILE txid_current() < 32730 LOOP COMMIT; END LOOP; END $$;
    SQL

# Each heap: its name and its table's, its file, what prepared transactions do to its table, and
# whether it is the TOAST table of one with dropped columns, and of a user_catalog_table.
my $LIST_HEAPS = <<~'SQL';
    SELECT h.relname, t.oid::regclass, pg_partition_root(t.oid), pg_relation_filepath(h.oid),
           t.oid < 16384, t.relpersistence, (SELECT count(*) FROM pg_locks WHERE relation IN (t.oid, t.reltoastrelid)),
           h.oid <> t.oid AND t.oid IN (SELECT attrelid FROM pg_attribute WHERE attisdropped),
           h.oid <> t.oid AND 'user_catalog_table=on' = ANY (t.reloptions) IS TRUE
    FROM pg_class t JOIN pg_class h ON h.oid IN (t.oid, t.reltoastrelid)
    WHERE t.relkind IN ('r', 'm') AND t.relpersistence <> 't' ORDER BY t.oid, h.oid
    SQL

my $DECODED = <<~'SQL';
    SELECT count(*), md5(string_agg(data, '' ORDER BY n))
    FROM pg_logical_slot_peek_changes('decoder', NULL, NULL, 'include-xids', 'off') WITH ORDINALITY c (lsn, xid, data, n)
    WHERE data LIKE 'table %'
    SQL

# Every so many seeds, a table is too long for one round of compact at 64kB.
my $ROUNDS_EVERY = 50;
my $CROWD_EVERY  = 11;
my $BLOAT_EVERY  = 5;

# Every so many have enough tables for compact to make drafts.
my $MANY_EVERY  = 5;
my $MANY_TABLES = 9;

my @BLOATED = ('gist (area)', 'gin (tags)', 'spgist (word)', 'hash (word)', 'gist (same_box(area))');

my %templates;

sub _template {
    my ($server, $checksums) = @_;
    return $templates{ $server->major }{$checksums} //= do {
        my $cluster = Reltool::Cluster->new(
            server      => $server,
            checksums   => $checksums,
            wal_segsize => 1,
            conf => { $server->major < 13 ? (wal_keep_segments => 500) : (wal_keep_size => 500) }
        )->start(conf => { synchronous_commit => 'off' });
        $cluster->psql('CREATE EXTENSION vector') if $server->has_extension('vector');
        $cluster->psql($TEMPLATE);
        $cluster->stop;
    };
}

sub new {
    my ($class, $server, $seed) = @_;
    return bless {
        server    => $server,
        dice      => Reltool::History::Dice->new($seed),
        traits    => {},
        alarms    => [],
        frugal    => $seed % 3 == 0,
        checksums => $seed % 2,
        crowded   => $ENV{RELTOOL_CROWDED} || $seed % $CROWD_EVERY == 0,
        bloated   => $seed % $BLOAT_EVERY == 2,
        has_many  => $seed % $MANY_EVERY == 4,
        in_rounds => $ENV{RELTOOL_ROUNDS} || $seed % $ROUNDS_EVERY == 0,
    }, $class;
}

# What was met, for the tally.
sub traits { my ($self) = @_; my @traits = sort keys %{ $self->{traits} }; return @traits }
sub command { my ($self) = @_; return $self->{command} ? join q{ }, $self->{command}->words : q{} }

sub _note {
    my ($self, @traits) = @_;
    $self->{traits}{$_} = 1 for @traits;
    return;
}

# Every state of a history is one that a server can leave, so "check" must find nothing in it.
sub _expect_sound {
    my ($self, $state, $cluster) = @_;
    push @{ $self->{alarms} },
      map { "check $state: $_" }
      false_alarms($cluster // $self->{cluster}, $self->{frugal} ? '--memory=64kB' : ());
    return;
}

sub _copy {
    my ($self, $cluster) = @_;
    push @{ $self->{clusters} }, $cluster->copy;
    return $self->{clusters}[-1];
}

sub _set_up {
    my ($self)    = @_;
    my $dice      = $self->{dice};
    my $cluster   = $self->{cluster}   = $self->_copy(_template(@{$self}{qw(server checksums)}));
    my $wal_level = $self->{wal_level} = $dice->weighted(replica => 6, logical => 3, minimal => 1);
    my $log_hints = $dice->one_in(4);
    $self->{has_unlogged_hints} = !$self->{checksums} && !$log_hints;
    $self->_note('no checksums')                  if !$self->{checksums};
    $self->_note('no checksums or wal_log_hints') if $self->{has_unlogged_hints};
    $cluster->configure(
        wal_level => $wal_level,
        $wal_level eq 'minimal' ? (max_wal_senders => 0) : (),
        wal_log_hints          => $log_hints ? 'on' : 'off',
        track_commit_timestamp => $dice->pick(qw(on off)),
    );

    if ($dice->one_in(8) && $cluster->major <= 15) {
        $cluster->configure(vacuum_defer_cleanup_age => 10);
        $self->_note('deferred cleanup');
    }
    $self->{transcript} = $cluster->dir . '/history.sql';
    return if $wal_level eq 'minimal';

    $self->{standby}      = Reltool::History::Standby->new($self->_copy($cluster));
    $self->{has_readers}  = $dice->one_in(2);
    $self->{has_failover} = $dice->one_in(3) || $self->{has_unlogged_hints};
    return if $dice->one_in(3);
    $self->{backup} = $self->_copy($cluster);
    $self->{target} =
      { when => $dice->weighted(workload => 2, before => 3, during => 2, after => 1) };
    return;
}

# Since 16, blbuildempty() logs no init fork, so the server itself loses an unlogged bloom index that
# no checkpoint has written.
sub _crash {
    my ($self) = @_;
    my $cluster = $self->{cluster};
    $cluster->psql('CHECKPOINT')
      if $cluster->psql(
        q{SELECT count(*) FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relpersistence = 'u' AND amname = 'bloom'});
    return $cluster->crash;
}

# The server's VACUUM is killed at one of its writes. With so few buffers it writes pages as it goes,
# and some reach the disk with flags whose WAL does not.
sub _crash_in_vacuum {
    my ($self)    = @_;
    my $dice      = $self->{dice};
    my $schema    = $self->{schema};
    my $statement = 'VACUUM (SKIP_LOCKED, TRUNCATE false) '
      . $dice->pick($schema->names, ($schema->quiet_table) x 6);
    my $point = $dice->between(2, 25);
    append_file($self->{transcript}, "-- $statement, killed at write $point\n");
    my $run = $self->{cluster}->single_user(
        $statement,
        conf => { shared_buffers => '512kB', lock_timeout => '50ms' },
        shim => { calls => ['write'], path => 'base/[0-9]+/[0-9]{5}', kill_at => $point }
    );
    $self->_expect_sound('after a VACUUM that may have been killed');
    return $self->_note($run->{hit} ? 'crash in VACUUM' : ());
}

# Fixes the time of a restore into the workload, at one of so many chances that are left.
sub _offer_target {
    my ($self, $chances) = @_;
    my $target = $self->{target};
    return if !$target || $target->{when} ne 'workload' || $target->{time};
    return if !$self->{dice}->one_in($chances);
    $target->{rows} = read_rows($self->{cluster});
    $target->{time} = time;
    return append_file($self->{transcript}, "-- the target of the restore\n");
}

# Gives the run rows to remove that a reader on the standby, who began just before, still needs.
sub _delete_behind_reader {
    my ($self) = @_;
    my $cluster = $self->{cluster};
    $self->{standby}->add_stage($cluster);
    my %quiet = map { $_ => 1 } $self->{schema}->quiet_table;
    if (my @tables = grep { !$quiet{$_} } permanent_tables($cluster->start)) {
        my $table  = $self->{dice}->pick(@tables);
        my $delete = "DELETE FROM $table WHERE ctid = ANY "
          . "(ARRAY(SELECT ctid FROM $table LIMIT 40 FOR UPDATE SKIP LOCKED));\n";
        append_file($self->{transcript}, "-- restart\n$delete");
        my $errors = $cluster->try_psql("SET lock_timeout = '1ms';\n$delete")->{stderr};
        die "${errors}in: $delete\n" if $errors =~ /ERROR: (?!.*lock timeout)/;
    }
    return $self->{standby}->add_stage($cluster->stop);
}

sub _live {
    my ($self) = @_;
    my ($dice, $cluster) = @{$self}{qw(dice cluster)};
    my $ends_in_vacuum = $self->{has_unlogged_hints} ? !$dice->one_in(4) : $dice->one_in(4);
    my $schema         = $self->{schema} = Reltool::History::Schema->new(
        $dice,
        quiet   => $ends_in_vacuum,
        tables  => $self->{has_many} ? $MANY_TABLES : 0,
        vectors => $self->{server}->has_extension('vector')
    );
    my $sessions = Reltool::History::Sessions->new(%{$self}{qw(dice cluster schema transcript)});
    my $creation = join q{}, map { "$_;\n" } $schema->creation,
      $self->{in_rounds} ? $schema->stretch : ();

    # The workload leaves this table alone, or its lists would seldom be full by the time of the run.
    $creation .= crowded_gin('crowded', 2650, 'ARRAY[-1, id % 30, 100 + id % 25]') if $self->{crowded};
    $creation .=
      q{CREATE FUNCTION same_box(box) RETURNS box IMMUTABLE LANGUAGE sql AS 'SELECT $1';}
      . bloated_table('bloated', $dice->between(3000, 5000), map { ("i$_" => $dice->pick(@BLOATED)) } 1 .. 3)
      . "ALTER TABLE bloated ADD note text;\n"
      if $self->{bloated};
    if ($self->{wal_level} eq 'logical') {
        $creation .= "SELECT pg_create_logical_replication_slot('decoder', 'test_decoding');\n";
        $self->_note('slot');
    }
    write_file($self->{transcript}, $creation);
    $cluster->start->psql($creation);

    for my $break (map { $dice->weighted(crash => 2, 'earlier run' => 2, VACUUM => 1) }
        1 .. $dice->below(3))
    {
        $sessions->play($dice->between(5, 50));
        $self->_offer_target(2);
        $break eq 'crash' ? $self->_crash : $cluster->stop;
        $sessions->disconnect;
        $self->_note($break) if $break ne 'VACUUM';
        append_file($self->{transcript}, "-- $break\n");
        $self->_expect_sound($break eq 'crash' ? 'after a crash' : 'after a stop');
        $self->_run_earlier     if $break eq 'earlier run';
        $self->_crash_in_vacuum if $break eq 'VACUUM';
        $cluster->start;
    }
    $sessions->play($dice->between(20, 90));
    $self->_offer_target(1);
    $sessions->wind_down($dice->one_in(4));
    if ($dice->one_in(6)) {
        $self->_expect_sound('after the last crash', $self->_crash);
        $cluster->start;
    }
    $cluster->stop;
    $sessions->disconnect;
    if ($ends_in_vacuum) {
        $self->_crash_in_vacuum;
        $cluster->start->stop;
    }
    return;
}

sub _run_earlier {
    my ($self) = @_;
    my $command = Reltool::History::Command->new(
        $self->{dice},
        selection  => [qw(-t public.*)],
        replayable => 1,
        gentle     => $self->{in_rounds} || $self->{crowded} || $self->{bloated}
    );
    append_file($self->{transcript}, '-- ' . join(q{ }, $command->words) . "\n");
    return $command->run($self->{cluster});
}

sub _choose_command {
    my ($self) = @_;
    my $dice   = $self->{dice};
    my $scope =
      $self->{bloated}
      ? 'schema'
      : $dice->weighted(catalogs => 1, schema => 7, $self->{has_many} ? () : (table => 2));
    $self->_note('many tables') if $self->{has_many};
    $self->{only}     = $dice->pick($self->{schema}->names) if $scope eq 'table';
    $self->{catalogs} = $scope eq 'catalogs' ? 1 : 0;
    $self->{command}  = Reltool::History::Command->new(
        $dice,
        in_rounds => $self->{in_rounds},
        moving    => $self->{crowded} || $self->{bloated} || $self->{has_many},
        roomy     => $self->{has_many},
        rebuilds  => $self->{bloated},
        selection => $self->{only} ? [ '-t', $self->{only} ]
        : $self->{catalogs} ? ['--all']
        :                     [qw(-t public.*)]
    );
    return $self->_note($self->{command}->name, $self->{catalogs} ? 'catalogs' : ());
}

# The number of blocks, the tuples and dead line pointers on them, and whether the last is empty.
sub _measure {
    my ($cluster, $heap) = @_;
    my $file  = $cluster->path($heap->{path});
    my @pages = map { $cluster->read_page($file, $_) } 0 .. $cluster->block_count($file) - 1;
    return {
        blocks     => scalar @pages,
        tuples     => sum0(map { tuple_count($_) } @pages),
        ends_empty => scalar(@pages && !any { $_->{flags} } line_pointers($pages[-1])),
    };
}

sub _is_selected {
    my ($self, $heap) = @_;
    return any { $_ eq $self->{only} } @{$heap}{qw(table root)} if $self->{only};
    return $self->{catalogs} || $heap->{catalog} eq 'f';
}

# Returns the tables on which it would wait for ever: a prepared transaction has their pg_class row.
sub _vacuum {
    my ($cluster, $statements) = @_;
    my $script = join q{},
      map { "$statements->{$_}\\echo $_ :SQLSTATE\n" } sort keys %{$statements};
    my %states = split q{ },
      $cluster->psql("SET lock_timeout = '50ms';\n$script", vars => { ON_ERROR_STOP => 0 });
    die "the server's VACUUM fails with $_\n" for grep { !/00000|55P03/ } values %states;
    my @unfinished = grep { $states{$_} eq '55P03' } keys %states;
    return @unfinished;
}

# PostgreSQL 12 can fail to decode its own WAL after a REINDEX CONCURRENTLY that timed out. A run
# must then leave the slot failing in the same way.
sub _decode {
    my ($cluster) = @_;
    my $result = $cluster->try_psql($DECODED);
    return $result->{stdout} if !$result->{exit};
    my ($error) = $result->{stderr} =~ /(could not find pg_class entry for \d+)/;
    return $error // die "decoding fails: $result->{stderr}\n";
}

# Has the server vacuum a copy, and records each selected heap as found and as the server leaves it.
sub _ask_server {
    my ($self) = @_;
    my $copy = $self->_copy($self->{cluster})->start;
    my (@heaps, %vacuums);

    # A cut takes an XID, which would move a deferred horizon for the heaps that come after it.
    my $may_cut = !$self->{command}->has('--no-truncate') && !$self->{traits}{'deferred cleanup'};
    for my $row (split /\n/, $copy->psql($LIST_HEAPS)) {
        my %heap;
        @heap{qw(name table root path catalog persistence locks may_lose_values of_catalog)} = split /[|]/, $row;
        push @{ $self->{unlogged} }, $heap{name} if $heap{persistence} eq 'u';
        next if !$self->_is_selected(\%heap);
        push @heaps, \%heap;
        my $cut = $may_cut && !$heap{locks} ? 'true' : 'false';
        $vacuums{ $heap{table} } =
          "VACUUM (SKIP_LOCKED, DISABLE_PAGE_SKIPPING, INDEX_CLEANUP true, TRUNCATE $cut) $heap{table};\n";
    }
    $self->_note('prepared')          if $copy->psql('SELECT count(*) FROM pg_prepared_xacts');
    $self->{decoded} = _decode($copy) if $self->{traits}{slot};
    $self->{target}{rows} //= read_rows($copy) if $self->{target};
    my %unfinished = map { $_ => 1 } _vacuum($copy, \%vacuums);
    $copy->stop;
    for my $heap (@heaps) {
        $heap->{found}  = _measure($self->{cluster}, $heap);
        $heap->{server} = _measure($copy,            $heap);
    }
    return $self->{heaps} = [ grep { !$unfinished{ $_->{table} } } @heaps ];
}

sub _check_skips {
    my ($self, $report) = @_;
    my $may_hold = $self->{traits}{prepared} || $self->{command}->name eq 'compact';
    my $excuse   = $may_hold ? qr/temporary|prepared|slot|vacuum_defer_cleanup_age/ : qr/temporary/;
    return map { "skipped: $_->{name}: $_->{reason}" }
      grep { $_->{reason} !~ $excuse } @{ $report->{skipped} };
}

# Unless it is named, compact leaves alone a table that would gain under 8 blocks.
sub _is_not_worth_it {
    my ($found, $server, $tool) = @_;
    return $tool->{tuples} == $found->{tuples} && $found->{blocks} - $server->{blocks} < 8;
}

sub _compare_heap {
    my ($self,  $heap,   $awaits_vacuum) = @_;
    my ($found, $server, $tool) =
      (@{$heap}{qw(found server)}, _measure($self->{cluster}, $heap));

    # For an HNSW index, a dead line pointer is left on purpose.
    if ($awaits_vacuum) {
        $self->_note('HNSW awaits VACUUM');
        return 'no dead line pointer is left' if $tool->{tuples} <= $server->{tuples} && !$self->{traits}{'deferred cleanup'};
        $tool->{tuples}--;
    }
    $self->_note('tuples removed') if $tool->{tuples} < $found->{tuples};
    $self->_note('blocks cut')     if $tool->{blocks} < $found->{blocks};
    if ($self->{command}->name eq 'truncate') {
        return $tool->{ends_empty} ? 'its last block is empty' : (),
          $tool->{tuples} != $found->{tuples}
          ? "$tool->{tuples} of $found->{tuples} tuples are left"
          : ();
    }
    return
         if $self->{catalogs}
      && $self->{command}->name eq 'compact'
      && _is_not_worth_it($found, $server, $tool);

    # A slot's catalog_xmin holds such a TOAST table back for us, though not for the server.
    return if $heap->{of_catalog} eq 't' && $self->{traits}{slot} && $tool->{tuples} > $server->{tuples};

    # The XIDs that a killed run took count towards vacuum_defer_cleanup_age for the next.
    my $is_later = $self->{traits}{'deferred cleanup'} && $self->{traits}{killed};

    # The judge tells whether those were the right chunks.
    my $may_lose = $heap->{may_lose_values} eq 't' && $self->{command}->name eq 'compact';
    $self->_note('dropped values removed') if $may_lose && $tool->{tuples} < $server->{tuples};
    return $tool->{tuples} > $server->{tuples}
      || ($tool->{tuples} < $server->{tuples} && !$is_later && !$may_lose)
      ? "$tool->{tuples} of $found->{tuples} tuples are left, and the server leaves $server->{tuples}"
      : (),
      $tool->{blocks} > $server->{blocks}
      ? "$tool->{blocks} blocks are left, and the server leaves $server->{blocks}"
      : ();
}

sub _compare_heaps {
    my ($self, $report) = @_;
    my %skipped = map { $_->{name} => 1 } @{ $report->{skipped} };
    my %due     = map { $_->{sql} => 1 } @{ $report->{after} };
    my @flaws;
    for my $heap (grep { !$skipped{ $_->{name} } && !$skipped{ $_->{table} } } @{ $self->{heaps} })
    {
        push @flaws, map { "$heap->{name}: $_" }
          $self->_compare_heap($heap, $due{"VACUUM (INDEX_CLEANUP ON) public.$heap->{name}"});
    }
    return @flaws;
}

sub _check_decoding {
    my ($self) = @_;
    return if !defined $self->{decoded};
    my $copy    = $self->_copy($self->{cluster})->start;
    my $decoded = _decode($copy);
    $copy->crash;
    return $decoded eq $self->{decoded} ? () : "the slot decodes $decoded, not $self->{decoded}";
}

# Hands the standby all WAL from its birth to the end of the run.
sub _check_standby {
    my ($self, $before, $is_changed) = @_;
    my ($cluster, $follower) = @{$self}{qw(cluster standby)};
    return if !$follower;
    my $standby = $follower->cluster;
    my @flaws;
    $follower->add_stage($cluster);
    if ($self->{has_readers}) {
        @flaws = $follower->replay_with_readers(%{$self}{qw(dice catalogs)},
            rebuilds => $self->{command}->has('--reindex'));
        $self->_note('readers');
    }
    else { $follower->replay_stage }
    if ($self->{command}->has('--wal=skip') && $is_changed) {
        $self->_note('standby stopped');
        return $standby->log_text =~ /unknown op code 240/ ? () : 'replays past --wal=skip';
    }
    return 'has stopped: ' . $standby->log_text if !$standby->is_running;

    $self->_note('standby judged');
    $self->_expect_sound('on the standby', $standby->stop);
    drop_overlong_maps($standby, $self->{untouched}, $cluster);
    push @flaws, map { "after a failover, $_" } $follower->check_failover($self->_copy($standby))
      if $self->{has_failover};
    $self->_note($follower->traits);
    my @larger = grep {
        $_->{persistence} eq 'p'
          && -s $standby->path($_->{path}) > -s $cluster->path($_->{path})
    } @{ $self->{heaps} };
    return @flaws, (map { "$_->{name} is larger than on the primary" } @larger),
      judge($standby, $before, in_place => 1, toast => 'paired', changed => $self->{unlogged});
}

# Comes after the judge, whose commits on the primary lie past every target. Nothing can be restored
# to a time after --wal=skip began.
sub _check_restore {
    my ($self, $began, $ended) = @_;
    my ($dice, $target) = @{$self}{qw(dice target)};
    return if !$target;
    my $is_in_workload = $target->{when} eq 'workload';
    $target->{when} = 'before' if !$is_in_workload && $self->{command}->has('--wal=skip');
    my $during = $began + ($ended - $began) * $dice->below(1000) / 1000;
    $target->{time} //=
      { before => $began, during => $during, after => $ended }->{ $target->{when} };

    # In the workload or a REINDEX, a pause would keep the locks of the transactions that are open.
    my $meets_locks = $is_in_workload || $self->{command}->has('--reindex');
    $target->{action} = $meets_locks ? 'promote' : $dice->pick(qw(pause promote));
    my $name = $is_in_workload ? 'restore into the workload' : "restore to $target->{when} the run";
    $self->_note($name);
    return
      map { "$name, to $target->{action}: $_" }
      check_restore($self->{backup}, $self->{cluster}, $target);
}

sub _play {
    my ($self) = @_;
    $self->_set_up;
    $self->_live;
    $self->_choose_command;
    $self->{has_readers} &&= !$self->{command}->has('--wal=skip');
    $self->_delete_behind_reader if $self->{has_readers};
    $self->_ask_server;

    my $cluster    = $self->{cluster};
    my $before     = snapshot($cluster, catalogs => $self->{catalogs});
    my $checkpoint = sub { $cluster->controldata->{'Latest checkpoint location'} };
    my $start      = $checkpoint->();
    $self->{untouched} = $self->_copy($cluster);
    $self->_expect_sound('before the run');
    my $began  = time;
    my $report = $self->{command}->run($cluster);
    my $ended  = time;
    $self->_expect_sound('after the run');
    $self->_note($self->{command}->ways);
    $self->_note('several passes') if any { $_->{index_passes} > 1 } @{ $report->{relations} };
    return without_old_orphans(
        $self->{untouched},
        $self->_check_skips($report),
        $self->_compare_heaps($report),
        $self->_check_decoding,
        (map { "standby: $_" } $self->_check_standby($before, $checkpoint->() ne $start)),
        judge($cluster, $before, in_place => 1, toast => 'paired'),
        $self->_check_restore($began, $ended),
    );
}

# Returns what is wrong. Under RELTOOL_KEEP, the clusters of a failed history stay.
sub play {
    my ($self) = @_;
    my @flaws;
    eval { @flaws = $self->_play; 1 } or @flaws = ($@);
    unshift @flaws, @{ $self->{alarms} };
    @flaws && $ENV{RELTOOL_KEEP} ? $_->crash : $_->destroy for @{ $self->{clusters} };
    return @flaws;
}

1;
