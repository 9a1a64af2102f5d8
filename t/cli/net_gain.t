# The net gain against the real lengths of all files, the rows against their total, and what the
# report says of the WAL against the server.

use strict;
use warnings;

use File::Find qw(find);
use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util qw(min sum0);
use Reltool::Noise qw(with_noise);
use Reltool::Test;
use Test::More;

my $MB = 2**20;

sub bytes_in {
    my ($dir) = @_;
    my $bytes = 0;
    find({ wanted => sub { $bytes += -s if -f }, no_chdir => 1, follow => 1 }, $dir);
    return $bytes;
}

my $cluster = Reltool::Cluster->new(wal_segsize => 1);
$cluster->configure(min_wal_size => '2MB', max_wal_size => '64MB', wal_compression => 'off')->start;
$cluster->create_tablespace('apart');
$cluster->psql(<<~'SQL', with_noise(400));
    CREATE SCHEMA small;
    SELECT format('CREATE TABLE small.t%s AS SELECT generate_series(1, 300) AS id', g),
        format('DELETE FROM small.t%s WHERE id > 200', g) FROM generate_series(1, 20) g \gexec

    CREATE TABLE wide (id int PRIMARY KEY, pad char(400)) TABLESPACE apart;
    INSERT INTO wide SELECT id, :noise FROM generate_series(1, 30000) id;
    DELETE FROM wide WHERE id % 2 = 0;

    -- CREATE TABLE AS would leave empty blocks at the end on some servers.
    CREATE TABLE keys (id int);
    INSERT INTO keys SELECT generate_series(1, 20000);
    CREATE INDEX ON keys (id) WITH (fillfactor = 10);
    ALTER INDEX keys_id_idx SET (fillfactor = 90);
    CHECKPOINT;
    SQL
$cluster->stop;

# The server has recycled what the load wrote.
$cluster->remove_spare_segments;
my $original = $cluster->copy;

# Makes a dry run and the run, and compares both with the files.
sub measured {
    my ($name, $command, @words) = @_;
    my $dry    = $command eq 'resume' ? undef : $cluster->reltool_json($command, '-n', @words);
    my $before = bytes_in($cluster->datadir);
    my $run    = $cluster->reltool_json($command, '--no-sync', @words);
    my $gain   = $before - bytes_in($cluster->datadir);
    exits($run, 0, $name);
    is($run->{json}{bytes_freed_net}, $gain, "... gains $gain bytes net");
    is($dry->{json}{bytes_freed_net}, $gain, '... as its dry run said') if $dry;
    is_deeply(ref $run->{json}{after}, 'ARRAY', '... and has a list of what is left');
    return $run->{json};
}

sub kilobytes {
    my ($text) = @_;
    my ($number, $unit) = split q{ }, $text;
    return $number * { bytes => 1 / 1024, kB => 1, MB => 1024 }->{$unit};
}

subtest 'new maps outweigh what is freed' => sub {
    like(
        $cluster->reltool(qw(vacuum -n -s small))->{stdout},
        qr/\AThe cluster would grow by .*would shrink by 160 kB\n.* maps would grow by 640 kB\n/s,
        'the report leads with that'
    );
    my $undo   = $cluster->dir . '/undo';
    my $guess  = $cluster->reltool_json(qw(vacuum --estimate -s small))->{json}{bytes_freed_net};
    my $report = measured('vacuum', qw(vacuum -s small), "--undo-file=$undo");
    cmp_ok(abs($guess - $report->{bytes_freed_net}), '<=', $MB / 16, 'an estimate counts the maps too');
    ok($report->{bytes_freed} > 0 && $report->{bytes_freed_net} < 0, 'the net figure is negative');
    is(measured('undo', 'undo', $undo)->{bytes_freed_net}, -$report->{bytes_freed_net}, 'and undo takes it back');
};

subtest 'the rows add up' => sub {
    my @words = qw(compact -t small.* -t keys);
    my $text  = $cluster->reltool(@words, '-n')->{stdout};
    my $size  = qr/-?[\d.]+ (?:bytes|kB|MB)/;
    my %gains = $text =~ /^(\S.*?) +$size +$size +($size) +$size +[\d,]+$/mg;
    my $total = delete $gains{total};
    like($text, qr/^postgres[.]public[.]keys +$size +$size +($size) +\1 +0$/m, 'a gain in indexes alone has a row');
    is(scalar keys %gains, 16, 'the small ones share one');
    cmp_ok(abs(sum0(map { kilobytes($_) } values %gains) - kilobytes($total)), '<=', 103, 'as text, but for rounding');

    my $report = measured('compact', @words);
    is(sum0(map { $_->{bytes_before} - $_->{bytes_after} } @{ $report->{relations} }), $report->{bytes_freed}, 'in JSON');
    cmp_ok(abs(kilobytes($total) - $report->{bytes_freed} / 1024), '<=', 52, 'which has the same total');
};

subtest 'the other commands' => sub {
    measured('truncate',        'truncate');
    measured('vacuum of it all', 'vacuum', '-T', 'wide');
    for my $command (qw(reclaim rescue)) {
        write_file(make_dir($cluster->path('base/pgsql_tmp')) . '/pgsql_tmp1.0', 'x' x 50_000);
        cmp_ok(measured($command, $command)->{bytes_freed_net}, '>=', 50_000, '... by a temporary file');
    }
    $cluster->reltool(qw(compact --no-sync -t wide), { shim => { calls => ['truncate'], path => 'PG_', kill_at => 1 } });
    measured('resume', 'resume');
    is($cluster->reltool_json(qw(vacuum -t typo))->{json}{bytes_freed_net}, 0, 'a refusal gains nothing');
};

# Returns the run, and its figures or else what it warns of.
sub figures_with {
    my (%options) = @_;
    my $run       = $cluster->reset_to($original)->reltool_json(qw(compact --no-sync -j1 -t wide), \%options);
    my $report    = $run->{json} // {};
    return $run, $run->{exit} != 0 ? 'failed'
      : "@{ $report->{warnings} }" =~ /net gain (may be wrong|leaves out.*no memory to measure|leaves out)/ ? $1
      : "@{$report}{qw(bytes_freed_net pg_wal_growth_bytes)}";
}

subtest 'files that cannot be measured' => sub {
    my %shim = (calls => ['stat'], path => '/pg_wal/0');
    my ($run, $right) = figures_with(shim => \%shim);
    is((figures_with(shim => { %shim, fail_at => scalar @{ $run->{calls} } }))[1],
        'may be wrong', 'a failed look at a segment gets a warning');

    my $count = write_file(scratch_dir() . '/count', q{});
    my %env   = (LD_PRELOAD => stage(checkout() . '/.build/starve.so'), STARVE_COUNT => $count);
    figures_with(env => \%env);
    my $requests = read_file($count);
    my @said     = map { (figures_with(env => { %env, STARVE_AT => $requests - 3 * $_ }))[1] } 0 .. 7;
    ok((grep { /no memory to measure/ } @said), 'so does a lack of memory');
    is_deeply([ grep { /^-?\d/ && $_ ne $right } @said ], [], 'and figures without one are right');
};

my $keep  = $cluster->major >= 13 ? 'wal_keep_size' : 'wal_keep_segments';
my @cases = (
    [ {}, qr/would give back \d+ MB of pg_wal at its first checkpoint/ ],
    [ { $keep => 3 },             qr/would give back .*keep the other \d MB, for min_wal_size and $keep/s ],
    [ { min_wal_size => '32MB' }, qr/would keep those \d+ MB of pg_wal, for min_wal_size[.]/ ],
    [ { wal_recycle  => 'off' },  qr/would give back/ ],
);
for my $case (@cases) {
    my ($settings, $sentence) = @{$case};
    subtest 'the WAL, with ' . (join(q{=}, %{$settings}) || 'a small min_wal_size') => sub {
        $cluster->reset_to($original)->configure(%{$settings});
        like($cluster->reltool(qw(compact -n -t wide))->{stdout}, $sentence, 'the report says what becomes of it');

        my $wal    = $cluster->path('pg_wal');
        my $before = bytes_in($wal);
        my $report = measured('compact', qw(compact -t wide));
        my $grown  = bytes_in($wal);
        is($report->{pg_wal_growth_bytes}, $grown - $before, 'pg_wal has grown as it says');
        $cluster->start;
        cmp_ok(bytes_in($wal), '>=', $grown, 'the start gives nothing back');
        $cluster->psql('CHECKPOINT');

        my $returned = $grown - bytes_in($wal);
        $returned = 0 if $returned == -$MB;               # it has made a segment in advance
        $returned = min($returned, $grown - $before);    # the report speaks of the growth alone
        is($returned / $MB, $report->{pg_wal_return_bytes} / $MB, 'the first checkpoint gives back what it says');
        $cluster->stop;
    };
}

# The server makes the next segment in advance if the WAL ends in the last quarter of one.
subtest 'wherever the WAL ends' => sub {
    for my $quarters (0 .. 3) {
        $cluster->reset_to($original)->configure(wal_recycle => 'off')->start;
        $cluster->psql("SELECT pg_switch_wal(); SELECT pg_logical_emit_message(false, '', repeat('x', $quarters << 18))");
        $cluster->stop;
        my @said  = map { $cluster->reltool_json(qw(compact -t wide), @{$_})->{json}{pg_wal_return_bytes} } ['-n'], [];
        my $grown = bytes_in($cluster->path('pg_wal'));
        $cluster->start->psql('CHECKPOINT');
        my $returned = $grown - bytes_in($cluster->path('pg_wal'));
        cmp_ok($returned, '>', 0, "$quarters quarters on, some comes back");
        is("@said", "$returned $returned", '... as the dry run and the run say');
        $cluster->stop;
    }
};

done_testing;
