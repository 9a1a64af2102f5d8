# The spool: its restore_command in a point-in-time recovery, unspool, and reclaim cut short.

use strict;
use warnings;

use File::Basename qw(basename);
use FindBin;
use lib "$FindBin::Bin/lib";
use IO::Uncompress::Gunzip qw(gunzip);
use List::Util             qw(shuffle);
use Reltool::FullDisk      qw(small_cluster quota_for burn_wal segments paths_with rows);
use Reltool::PowerCut      qw(recorded state_after_cut);
use Reltool::Test;
use Reltool::Tree  qw(digest);
use Reltool::Trial qw(thorough no_flaws preload);
use Test::More;

srand($ENV{RELTOOL_SEED} // 1);

my $cluster = small_cluster(conf => { archive_mode => 'on', archive_command => 'false' });
my $backup  = $cluster->base_backup;
burn_wal($cluster, 1)->psql(q{SELECT pg_create_restore_point('here')});
burn_wal($cluster, 1)->psql('CHECKPOINT; INSERT INTO t VALUES (DEFAULT)');
$cluster->crash;
write_file($cluster->path('pg_wal/xlogtemp.1'), 'x');

subtest 'a directory with an awkward name' => sub {
    my $work  = $cluster->copy;
    my $spool = $work->dir . q{/it's $(touch bad) "%p"};
    exits($work->reltool('reclaim', '--spool-wal', $work->path('s')), 1, 'not within the cluster');
    my $run = $work->reltool_json('reclaim', '--no-sync', "--spool-wal=$spool");
    exits($run, 2, 'the archive has a gap');
    my @spooled = map { basename($_) } paths_with($run, 'spool');
    cmp_ok(scalar @spooled, '>=', 3, 'segments are spooled');

    my ($setting) = map { /(restore_command = .*)/ } @{ $run->{json}{next_steps} };
    append_file($backup->path('postgresql.conf'), "$setting\n");
    write_file($backup->path('recovery.signal'), q{});
    $backup->configure(recovery_target_name => 'here', recovery_target_action => 'promote');
    $backup->start->wait_for_recovery;
    is(rows($backup), 1, 'the restore_command leads to a point in time');
    $backup->destroy;

    exits($work->reltool('unspool', $spool), 1, 'unspool stops at a failing command');
    exits($work->reltool('unspool', $spool, '--archive-command=true'), 1,
        '... or a discarding one');
    make_dir($work->archive_dir);
    $work->configure(
        archive_command => 'cp %p ../archive/%f && test -s "%p" && echo %f >>../order');
    exits($work->reltool('unspool', $spool), 0, 'mended, it works');
    is(read_file($work->dir . '/order'), join(q{}, map { "$_\n" } @spooled), '... in order');
    is_deeply(
        [
            grep { read_file($work->archive_dir . "/$_") ne read_file($cluster->path("pg_wal/$_")) }
              @spooled
        ],
        [],
        '... byte for byte'
    );
    ok(!-e $work->path('bad') && rmdir $spool, '... with nothing executed, and nothing left');
    exits($work->reltool('unspool', $_), 1, 'an archive or pg_wal is no spool')
      for $work->archive_dir, $work->path('pg_wal');

    $work->reset_to($cluster)->reltool(qw(reclaim --no-sync -Z lz4), "--spool-wal=$spool");
    write_bytes("$spool/$spooled[1].lz4", 40, 'damage');
    $run = $work->reltool_json('unspool', $spool, '--archive-command=test -s %p');
    exits($run, 2, 'a damaged file stops it');
    is_deeply([ paths_with($run, 'remove') ], ["$spooled[0].lz4"], '... after those before');

    $work->reset_to($cluster)->reltool('reclaim', { shim => quota_for($work, 0) });
    my @before = segments($work);
    $run = $work->reltool('reclaim', "--spool-wal=$spool", { shim => quota_for($work, 0) });
    like($run->{stderr}, qr/spool to another disk/, 'a spool with no room says so');
    is_deeply([ segments($work) ], \@before, '... and no segment goes');
    $work->destroy;
};

# From here on, one run that does all of it is cut short in every way.
my $elsewhere = $cluster->dir . '/elsewhere';
make_dir("$elsewhere/spool/pg_reltool.spool.1");
my ($archived, @waiting) = map { "data/pg_wal/$_" } segments($cluster);
my $status = $archived =~ s{pg_wal/}{pg_wal/archive_status/}r;
rename $cluster->dir . "/$status.ready", $cluster->dir . "/$status.done" or BAIL_OUT("rename: $!");
my $tree    = Reltool::Tree->new($cluster->dir);
my @reclaim = ('reclaim', "--spool-wal=$elsewhere/spool", "--undo-file=$elsewhere/undo");
my $whole   = recorded($tree->root, sub { $cluster->reltool(@reclaim, @_) });
my $goal    = $tree->state(qr{^data/});
exits($whole, 2, 'the whole run');
ok(eq_hash(state_after_cut($tree, {}, $whole->{events}, 'lost'), $tree->state), '... is durable');

sub quickly   { my @words = @_; return $cluster->reltool(@words, '--no-sync') }
sub is_fenced { return read_file($cluster->path('PG_VERSION')) ne $cluster->major . "\n" }

sub is_spooled {
    my ($path) = @_;
    my ($file, $bytes) = ("$elsewhere/spool/" . basename($path) . '.gz', q{});
    return -e $file && gunzip($file => \$bytes) && $bytes eq $tree->first->{$path};
}

# What the whole run leaves is the least that may be left, and the server recovers from that below.
sub flaws {
    my $state = $tree->state;
    my @flaws;
    if (is_fenced()) {
        push @flaws, 'status does not exit with 3' if $cluster->reltool('status')->{exit} != 3;
        push @flaws, 'resume fails'                if quickly('resume')->{exit} || is_fenced();
    }
    my $now = $tree->state(qr{^data/});
    push @flaws,
      map { "$_ changed" } grep { defined $now->{$_} || !exists $goal->{$_} } keys %{$now};
    push @flaws, map { "$_ is lost" } grep { exists $now->{$_} && !is_spooled($_) } @waiting;
    push @flaws, 'an archived segment lost its mark'
      if exists $now->{"$status.done"} && !exists $now->{$archived};
    return @flaws if !%{$now};

    my $undone = quickly($tree->restore($state) && 'undo', "$elsewhere/undo");
    return @flaws, map { "$_ is not undone: $undone->{stderr}" } keys %{ $tree->state(qr{^data/}) };
}

sub some {
    my @all = @_;
    @all = shuffle @all;
    return thorough() ? @all : splice @all, 0, 12;
}

sub cut_flaws {
    my ($events, @cuts) = @_;
    my (%seen, @flaws);
    for my $cut (@cuts) {
        my $state = state_after_cut($tree, {}, [ @{$events}[ 0 .. $cut->[0] - 1 ] ], $cut->[1]);
        next if $seen{ digest($state) }++;
        $tree->restore($state);
        push @flaws, map { "@{$cut}: $_" } flaws();
    }
    note(keys(%seen) . ' states');
    return @flaws;
}

my $events = $whole->{events};
my @cuts;
for my $point (grep { $events->[$_]{kind} eq 'sync' } 1 .. $#{$events}) {
    push @cuts, map { [ $point, $_ ] } qw(lost kept newest reordered torn by_file);
}
no_flaws([ cut_flaws($events, some(@cuts), some(@cuts)) ], 'power cuts');
my @careless = grep { $_->{kind} ne 'sync' || $_->{path} !~ /spool/ } @{$events};
ok(scalar cut_flaws(\@careless, [ scalar @careless, 'lost' ]), '... need the syncs of the spool');

my $count_file = write_file(scratch_dir() . '/count', q{});
my @writing    = qw(open write sync truncate allocate rename unlink close mkdir);
my %failure    = (
    'a kill' => sub { shim => { calls => \@writing, kill_at => $_[0], no_sync => 1 } },
    'EIO'    => sub { shim => { calls => \@writing, fail_at => $_[0], no_sync => 1 } },
    'a read' => sub { shim => { calls => ['read'],  fail_at => $_[0], no_sync => 1 } },
    'ENOSPC' => sub {
        shim => {
            calls   => [qw(write allocate)],
            fail_at => $_[0],
            errno   => 'ENOSPC',
            persist => 1,
            no_sync => 1
        };
    },
    'no memory' => sub {
        env => {
            preload('starve'),
            STARVE       => 'memory',
            STARVE_AT    => $_[0],
            STARVE_COUNT => $count_file
        };
    },
);
for my $name (sort keys %failure) {
    my $run   = sub { $tree->restore; $cluster->reltool(@reclaim, { $failure{$name}->(@_) }) };
    my $dry   = $run->(1e9);
    my $calls = $dry->{calls} ? @{ $dry->{calls} } : read_file($count_file);
    my @flaws = $calls > 10   ? ()                 : 'too few calls';
    for my $n (grep { defined } (some(1 .. $calls))[ 0 .. (thorough() ? 199 : 5) ]) {
        my $result = $run->($n);
        my $exit   = $result->{signal} ? -1 : $result->{exit};
        push @flaws, "call $n: exit status $exit, but fenced" if $exit % 2 == 0 && is_fenced();
        push @flaws, "call $n: exit status 1, but changed"
          if $exit == 1 && %{ $tree->state(qr{^data/}) };
        push @flaws, map { "call $n: $_; it said: $result->{stderr}" } flaws();
    }
    no_flaws(\@flaws, "$name, among $calls calls");
}

$tree->restore($goal);
is(rows($cluster->start), 3, 'the server recovers from what the whole run leaves');

done_testing();
