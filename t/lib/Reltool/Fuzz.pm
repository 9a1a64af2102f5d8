package Reltool::Fuzz;

# What the fuzzers of t/fuzz need: a real cluster, and seeds from its files.

use strict;
use warnings;

use Carp       qw(croak);
use List::Util qw(uniq);
use Reltool::Cluster;
use Reltool::Server qw(server_with);
use Reltool::System
  qw(checkout scratch_dir make_dir stage read_file read_bytes write_file run_command run_or_die);

my $BLOCK_BYTES   = 8192;
my $SEGMENT_BYTES = 1024 * 1024;
my $MOST_BLOCKS   = 64;
my $OLDEST        = 12;
my @FORKS         = (q{}, '_fsm', '_vm');

# Indexes of a few pages, yet with several levels, overflow chains, posting trees, pending lists,
# redirects and deleted pages. The name of each starts with that of its target.
my $INDEXES = <<~'SQL';
    CREATE EXTENSION bloom;
    CREATE TABLE few (id int, wide text, spot point);
    ALTER TABLE few ALTER wide SET STORAGE EXTERNAL;
    CREATE FUNCTION pad(id int, parts int) RETURNS text IMMUTABLE LANGUAGE sql AS
        $$ SELECT to_char(id, '0000') || string_agg(md5(g::text), '') FROM generate_series(1, parts) g $$;
    CREATE INDEX btree_deep ON few ((id * 0), pad(id, 60)) WITH (fillfactor = 50) WHERE id <= 24;
    CREATE INDEX keys_packed ON few ((id / 2), repeat(id::text, 700)) WHERE id <= 24;
    CREATE INDEX gist_deep ON few USING gist (spot) INCLUDE (wide) WHERE id <= 100;
    CREATE INDEX spgist_quad ON few USING spgist (spot);
    CREATE INDEX spgist_radix ON few USING spgist (wide) WHERE id <= 150;
    CREATE INDEX gin_entries ON few USING gin ((ARRAY[pad(id / 2, 30)])) WITH (fastupdate = off) WHERE id <= 50;
    CREATE INDEX gin_pending ON few USING gin ((ARRAY[id, id % 3]), (ARRAY[id % 5]));
    CREATE INDEX brin_small ON few USING brin (id, wide) WITH (pages_per_range = 1);
    CREATE INDEX bloom_small ON few USING bloom (id) WITH (length = 400);
    INSERT INTO few SELECT g, CASE WHEN g % 9 > 0 THEN pad(g, CASE WHEN g < 150 THEN 8 ELSE 1 END) END,
        CASE WHEN g % 11 > 0 THEN point(g, g % 7) END FROM generate_series(1, 400) g;
    SELECT brin_summarize_new_values('brin_small');

    CREATE TABLE many (id int);
    CREATE INDEX btree_lists ON many ((id / 100), (''::text)) WHERE id <= 1500;
    CREATE INDEX hash_chain ON many USING hash ((id % 2)) WHERE id <= 1500;
    CREATE INDEX gin_tree ON many USING gin ((ARRAY[id * 0])) WITH (fastupdate = off);
    INSERT INTO many SELECT generate_series(1, 20000);
    SQL

my $THINNING = <<~'SQL';
    DELETE FROM few WHERE id BETWEEN 5 AND 15 OR id BETWEEN 40 AND 90;
    DELETE FROM many WHERE id BETWEEN 400 AND 1100 OR id BETWEEN 7000 AND 16000;
    VACUUM few, many;
    CHECKPOINT;
    SQL

# Elements that share a page with their neighbours and ones that do not, with several rows, and
# deleted; lists of one page and of several.
my $VECTORS = <<~'SQL';
    CREATE EXTENSION vector;
    CREATE TABLE points AS SELECT g AS id, ARRAY[g / 2, g / 2 % 7]::vector(2) AS at FROM generate_series(1, 200) g;
    CREATE INDEX hnsw_small ON points USING hnsw (at vector_l2_ops) WITH (m = 2, ef_construction = 4);
    CREATE INDEX hnsw_wide ON points USING hnsw ((array_fill(id, '{2000}')::vector(2000)) vector_l2_ops) WHERE id <= 3;
    CREATE INDEX ivfflat_small ON points USING ivfflat (at vector_l2_ops) WITH (lists = 3);
    CREATE INDEX ivfflat_chains ON points USING ivfflat ((array_fill(id, '{700}')::vector(700)) vector_l2_ops)
        WITH (lists = 3) WHERE id <= 14;
    DELETE FROM points WHERE id % 20 BETWEEN 2 AND 6;
    VACUUM points;
    CHECKPOINT;
    SQL

# Tables with every kind of tuple: frozen, aborted, in HOT chains, locked, in multixacts, prepared.
my $HEAPS = <<~'SQL';
    CREATE TABLE small (id int PRIMARY KEY, note text) WITH (fillfactor = 15, vacuum_truncate = on);
    ALTER DATABASE postgres SET work_mem = '4MB';
    CREATE TABLE small_parts (id int, "näme" name) PARTITION BY RANGE (id);
    CREATE TABLE small_part PARTITION OF small_parts DEFAULT WITH (user_catalog_table = on);
    CREATE INDEX ON small_parts ("näme", id) WITH (fillfactor = 50);
    INSERT INTO small SELECT g, md5(g::text) FROM generate_series(1, 90) g;
    VACUUM FREEZE small;
    UPDATE small SET note = 'a' WHERE id % 3 = 0 AND id > 20;
    UPDATE small SET note = 'b' WHERE id % 6 = 0 AND id > 20;
    VACUUM (INDEX_CLEANUP false) small;
    BEGIN; UPDATE small SET note = 'c' WHERE id % 4 = 0 AND id > 20; ROLLBACK;
    BEGIN;
    SELECT FROM small WHERE id % 5 = 0 AND id > 20 FOR KEY SHARE;
    SAVEPOINT s;
    UPDATE small SET note = 'd' WHERE id % 10 = 0 AND id > 20;
    COMMIT;
    UPDATE small SET note = 'e' WHERE id % 2 = 0 AND id > 20;
    DELETE FROM small WHERE id % 7 = 0 AND id > 20 OR id > 70;
    SELECT FROM pg_create_physical_replication_slot('physical', true);
    SELECT FROM pg_create_logical_replication_slot('logical', 'pgoutput');
    CREATE TABLE held AS SELECT generate_series(1, 20) AS id;
    BEGIN ISOLATION LEVEL SERIALIZABLE;
    SELECT FROM held WHERE id < 9 FOR SHARE;
    SAVEPOINT s;
    UPDATE held SET id = -id WHERE id % 2 = 0;
    CREATE TABLE arriving (id int);
    PREPARE TRANSACTION 'prepared';
    DELETE FROM held WHERE id = 19;
    UPDATE pg_database SET datistemplate = false;
    DROP DATABASE template0;
    DROP DATABASE template1;
    SQL

# Makes a checkpoint about :left bytes before the end of a segment of 128 pages.
my $NEAR_SEGMENT_END = <<~'SQL';
    CHECKPOINT;
    SELECT FROM pg_switch_wal();
    SELECT FROM pg_logical_emit_message(false, '', repeat('x', 128 * (8192 - 24) - :left));
    CHECKPOINT;
    SQL

# Many short records of many kinds, and a few with images.
my $RECORDS = <<~'SQL';
    INSERT INTO logged SELECT generate_series(1, 20);
    BEGIN; SAVEPOINT s; UPDATE logged SET id = -id WHERE id < 5; COMMIT;
    DELETE FROM logged;
    VACUUM logged;
    TRUNCATE logged;
    SQL

# Rows of the catalogs from which inspect --wal-usage learns names.
my $CATALOG_RECORDS = <<~'SQL';
    CHECKPOINT;
    ALTER TABLE logged RENAME TO passing;
    TRUNCATE passing;
    TRUNCATE passing;
    ALTER TABLE passing RENAME TO logged;
    ALTER DATABASE postgres CONNECTION LIMIT 50;
    CREATE SCHEMA brief CREATE TABLE t (i int UNIQUE);
    SET client_min_messages = warning;
    DROP SCHEMA brief CASCADE;
    SQL

my $POOL = <<~'SQL';
    SELECT 1 AS bufferid, 16384 AS relfilenode, 1663 AS reltablespace, 5 AS reldatabase,
           0 AS relforknumber, 7 AS relblocknumber, true AS isdirty, 2 AS usagecount
    UNION ALL SELECT 2, 1262, 1664, 0, 2, 0, false, 5 UNION ALL SELECT 3, NULL, NULL, NULL, NULL, NULL, NULL, NULL;
    SQL

# $binary is built from t/fuzz.
sub new {
    my ($class, $binary) = @_;
    my $cluster =
      Reltool::Cluster->new(checksums => 0, wal_segsize => 1, conf => { wal_level => 'logical' });
    my $self =
      bless { binary => stage($binary), cluster => $cluster, seeds => scratch_dir('seeds') },
      $class;
    for my $sql ("$INDEXES CHECKPOINT;", $THINNING) {
        $cluster->start if !$cluster->is_running;
        $cluster->psql($sql);
        $self->_seed_indexes($cluster);
    }
    $self->_seed_vectors;
    $cluster->psql($HEAPS, env => { PGCLIENTENCODING => 'UTF8' });
    $self->_seed_texts;
    $self->_seed_pages;
    $self->_seed_server_files;
    $self->_seed_wal;
    $self->_seed_own_files;
    return $self;
}

# Without pgvector there are no seeds for its methods.
sub targets {
    my ($self) = @_;
    return grep { server_with('vector') || !/^(?:hnsw|ivfflat)$/ } split /\n/,
      run_or_die([ $self->{binary} ], env => { RELTOOL_FUZZ_TARGET => undef });
}

# The seeds of a target, and the inputs that once found a fault in it.
sub seeds {
    my ($self, $target) = @_;
    my $directory = make_dir("$self->{seeds}/$target");
    write_file("$directory/" . s{.*/}{}r, read_file($_))
      for glob checkout() . "/t/fuzz/found/$target-*";
    return $directory;
}

# Returns the result of run_command(), with {scratch}, and {accepted} of {inputs} if it got to count.
# The option "seconds" is the CPU time after which libFuzzer stops.
sub run {
    my ($self, $target, $arguments, %options) = @_;
    my $scratch = scratch_dir($target);
    my $seconds = delete $options{seconds};
    make_dir("$scratch/pg_wal");
    my $result = run_command(
        [ $self->{binary}, @{$arguments} ],
        %options,
        env => {
            RELTOOL_FUZZ_TARGET  => $target,
            RELTOOL_FUZZ_CLUSTER => $self->{cluster}->datadir,
            RELTOOL_FUZZ_SCRATCH => $scratch,
            RELTOOL_FUZZ_SECONDS => $seconds,
            UBSAN_OPTIONS        => 'print_stacktrace=1',
            ASAN_OPTIONS         => 'quarantine_size_mb=16:malloc_context_size=8',
        }
    );
    @{$result}{qw(accepted inputs)} = $result->{stderr} =~ /^accepted (\d+) of (\d+) inputs$/m;
    return { %{$result}, scratch => $scratch };
}

# The parameters are those of t/fuzz/fuzz.h.
sub _seed {
    my ($self, $target, $bytes, %parameters) = @_;
    my $head = pack 'C C C x L L C x S', $self->{cluster}->major - $OLDEST,
      map { $_ // 0 } @parameters{qw(flags choice filenode database fork block)};
    return write_file(make_dir("$self->{seeds}/$target") . q{/} . ++$self->{count}, $head . $bytes);
}

sub _files {
    my ($cluster, $condition) = @_;
    return map { [ split /[|]/ ] } split /\n/,
      $cluster->psql(
        "SELECT relname, pg_relation_filepath(oid) FROM pg_class WHERE $condition ORDER BY oid");
}

sub _seed_indexes {
    my ($self, $cluster) = @_;
    for my $index (_files($cluster, q{relkind = 'i' AND relnamespace = 'public'::regnamespace})) {
        my ($name, $path) = @{$index};
        my $bytes = read_file($cluster->path($path));
        croak "$name is too large for a seed" if length $bytes > $MOST_BLOCKS * $BLOCK_BYTES;
        $self->_seed('keys', $bytes, flags => $_) for $name =~ /^btree/ ? (0, 1) : ();
        $self->_seed('image', substr($bytes, -$BLOCK_BYTES), flags => 1);
        for my $flags (0, 1, 2, 14) {
            $self->_seed(
                $name =~ s/_.*//r, $bytes,
                flags  => $flags,
                choice => ($self->{count} // 0) * 3 / 2 % 8
            );
        }
    }
    return;
}

sub _seed_vectors {
    my ($self)  = @_;
    my $server  = server_with('vector') or return;
    my $cluster = Reltool::Cluster->new(server => $server, checksums => 0, wal_segsize => 1)->start;
    $cluster->psql("SET client_min_messages = warning; $VECTORS");
    $self->_seed_indexes($cluster);
    return $cluster->destroy;
}

sub _seed_fork {
    my ($self, $path, $fork, @targets) = @_;
    my $cluster = $self->{cluster};
    my $file    = $cluster->path($path . $FORKS[$fork]);
    my $blocks  = $cluster->block_count($file);
    my ($database, $filenode) = $path =~ m{(\d*)/(\d+)\z};
    for my $block (grep { $_ < $blocks && $_ >= 0 } uniq 0 .. 2, $blocks - 2, $blocks - 1) {
        my %where =
          (database => $database || 0, filenode => $filenode, fork => $fork, block => $block);
        $self->_seed(
            $_, $cluster->read_page($file, $block), %where,
            flags  => $block,
            choice => $block
        ) for @targets;
    }
    return;
}

# Stops the server.
sub _seed_pages {
    my ($self) = @_;
    my @catalogs =
      _files($self->{cluster},
        q{relname ~ '^pg_(class|attribute|index|namespace|database|am|inherits|db_role_setting)$'});
    my @heaps = _files($self->{cluster}, q{relname IN ('small', 'held')});
    my ($index) = _files($self->{cluster}, q{relname = 'small_pkey'});
    $self->{cluster}->stop;
    $self->_seed_fork($_->[1], 0, 'catalog', $_->[0] =~ /class|index/ ? 'table' : ()) for @catalogs;
    $self->_seed_fork($_->[1],      0,  'heap', 'image') for @heaps;
    $self->_seed_fork($heaps[0][1], $_, 'table') for 0 .. $#FORKS;
    return $self->_seed_fork($index->[1], 0, 'table');
}

sub _seed_texts {
    my ($self) = @_;
    my $cluster = $self->{cluster};
    $self->_seed('pool', $cluster->psql("\\pset tuples_only off\n\\pset format $_\n$POOL") . "\n")
      for qw(csv aligned unaligned);
    $self->_seed('pool', $_)
      for "<<2>>\n5,1663,16384,0,1\n0,1664,1262,0,0\n",
      "\xFF\xFE"
      . (
qq{"relfilenode";reltablespace;reldatabase;relforknumber;relblocknumber\r\n1.6384E+04;1663;5.0;0;"1,024"\r\n}
          =~ s/(.)/$1\0/gsr);
    $self->_seed('report', $cluster->reltool(qw(inspect --format=csv -t pg_database))->{stdout});
    $self->_seed('report',
        qq{Title\r\nbytes;path;kind;name;schema;database;category\r\n8.192;base/5/20;table;"'=a""\\u2028\\xff";s;d;\r\n}
          . qq{1,024E+03;;category;;;;other\r\n});
    $self->_seed('settings', $_)
      for read_file($cluster->path('postgresql.conf')) =~ s/^\s*(?:#.*)?\n//gmr,
"a.b = 'it''s \\101\\n' # c\nwork_mem 1.5GB\nx=0x1F\ny = '10 min'\nz = of\ninclude_if_exists 'no'\n",
      "include 'postgresql.conf'\n", "include_dir '.'\n";
    $self->_seed('settings',
        qq{/bin/postgres "-D" "data" "-c" "a-b=1" "--c=2kB" "-B" "16" "-Fp5"\n},
        flags => 1);
    my $pid_file = read_file($cluster->path('postmaster.pid')) =~ s/^\Q${\ $cluster->dir}\E$//mr;
    $self->_seed('settings', $_, flags => 2)
      for $pid_file, $pid_file =~ s/ready/starting/r, "-7\n/data\n1\n0\n\npg_reltool\@host\n";
    $self->_seed('settings', "START WAL LOCATION: $_ (file 1)\nLABEL: x\n", flags => 3)
      for qw(0/100028 1/28);
    $self->_seed('settings', $_, flags => 4) for "18\n", "9.6\n", '0-u';
    $self->_seed('settings', $_, flags => 5)
      for qq{local "a b", c all trust # x\nhost all all 127.0.0.1 \\\n255.0.0.0 reject\n}, "include x\n";
    $self->_seed('pattern', $_, choice => 2)
      for "orders\napp.Public.ord*s", qq{a"b.c\n"a""b.c"}, "n\xC3\xA4me\n*.n?m*";
    return;
}

sub _seed_server_files {
    my ($self)  = @_;
    my $cluster = $self->{cluster};
    my %files   = (
        relmap   => '{global,base/*}/pg_filenode.map',
        slot     => 'pg_replslot/*/state',
        twophase => 'pg_twophase/*'
    );
    for my $target (sort keys %files) {
        $self->_seed($target, read_file($_)) for glob $cluster->path($files{$target});
    }
    return $self->_seed('control', _control_of($cluster));
}

sub _control_of {
    my ($cluster) = @_;
    return read_bytes($cluster->path('global/pg_control'), 0, 512);
}

# The segments from that of the redo point on, and where in them that is.
sub _wal_of {
    my ($cluster) = @_;
    my $first =
      $cluster->path('pg_wal/' . $cluster->controldata->{q{Latest checkpoint's REDO WAL file}});
    return (join(q{}, map { read_file($_) } grep { $_ ge $first } glob $cluster->path('pg_wal/0*')),
        unpack('x40 Q', _control_of($cluster)) % $SEGMENT_BYTES);
}

sub _seed_wal_pages {
    my ($self, $cluster, $pages) = @_;
    my ($wal, $redo) = _wal_of($cluster);
    my $bytes = substr $wal, $redo - $redo % $BLOCK_BYTES, $pages * $BLOCK_BYTES;
    $self->_seed('wal', _control_of($cluster) . $bytes, flags => $_, choice => 9) for 0, 4, 8;
    $self->_seed('wal_usage', _control_of($cluster) . $bytes, flags => $_, choice => 9) for 4, 32;
    return;
}

# The WAL of a clean stop; of a crash, across the end of a segment; of one after which the server
# wrote over half a record; and a spooled segment. See t/fuzz/wal.c.
sub _seed_wal {
    my ($self) = @_;
    $self->_seed_wal_pages($self->{cluster}, 2);

    my $copy = $self->{cluster}->copy->configure(wal_recycle => 'off', wal_compression => 'on');
    my $to_end_of_segment = sub { $copy->psql($NEAR_SEGMENT_END, vars => { left => $_[0] }) };
    $copy->start->psql('CREATE TABLE logged (id int PRIMARY KEY)');
    $to_end_of_segment->(6000);
    $copy->psql($RECORDS);
    $self->_seed_wal_pages($copy->crash, 5);

    $copy->start;
    $to_end_of_segment->(3000);
    my $cut_off =
      $copy->psql(q{SELECT pg_walfile_name(pg_logical_emit_message(true, 'x', repeat('x', 5000)))});
    unlink $copy->crash->path("pg_wal/$cut_off");
    my $control = read_file($copy->path('global/pg_control'));
    $copy->start->psql('INSERT INTO logged VALUES (0); SELECT pg_switch_wal()');
    write_file($copy->crash->path('global/pg_control'), $control);
    $self->_seed_wal_pages($copy, 3);

    my $best = q{SELECT CASE WHEN 'lz4' = ANY (enumvals) THEN 'lz4' ELSE 'on' END FROM pg_settings WHERE name = 'wal_compression'};
    for my $compresses (0, 1) {
        $copy->start;
        my $method = $compresses ? $copy->psql($best) : 'off';
        $copy->psql("SET wal_compression = $method; $CATALOG_RECORDS");
        $self->_seed_wal_pages($copy->crash, 12);
    }

    # Only the first page is kept, so that the seeds are small.
    my $segment = pack "a$SEGMENT_BYTES", substr +(_wal_of($copy))[0], 0, 256;
    for my $codec ([ 1, qw(lz4 -c) ], [ 2, qw(gzip -c) ]) {
        my ($choice, @command) = @{$codec};
        my $file = run_or_die(\@command, stdin => $segment);
        $self->_seed(
            'wal', pack('a512 a* x4 x!64 X4 L', $control, $file, length $file),
            flags  => 16,
            choice => $choice
        );
    }
    return $copy->destroy;
}

sub _seed_own_files {
    my ($self) = @_;
    my $copy = $self->{cluster}->copy;
    for my $codec (qw(none lz4 gzip)) {
        my $file = scratch_dir() . '/undo';
        $copy->reset_to($self->{cluster})
          ->reltool(qw(vacuum -t held --wal=skip --no-sync -Z), $codec, "--undo-file=$file");
        $self->_seed('undo', read_file($file), flags => $codec eq 'none' ? 0 : 1);
    }

    # A memo of three columns, with no values and with distances of one to five bytes.
    my $memo = pack 'L4 S (s C C)3', 1663, 5, 16_384, 16_387, 3, 4, 4, 0, -1, 4, 1, -2, 1, 0;
    $self->_seed('memo', $memo . pack 'H*', $_) for q{}, '85800101017f8001808080018080808007';

    # Killed as it first writes to a relation, when the journal has a batch.
    for my $command (qw(vacuum compact)) {
        $copy->reset_to($self->{cluster})->reltool(
            $command,
            qw(-j1 -t small),
            { shim => { no_sync => 1, kill_at => 1, calls => ['write'], path => '/base/' } }
        );
        my $note = read_file($copy->path('PG_VERSION'));
        my ($journal) = $note =~ /^file (.*)$/m or croak 'the run left no journal';
        $self->_seed('fence',   $note);
        $self->_seed('journal', read_bytes($copy->path($journal), 0, 3 * $BLOCK_BYTES));
    }
    return $copy->destroy;
}

1;
