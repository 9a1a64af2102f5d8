# Killed at any write or sync, a run leaves the cluster whole, or fenced until resume makes it whole.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Shim     qw(tree_bytes);
use Reltool::Campaign qw(thorough wanted seed_random);
use Reltool::Test;
use Reltool::Trial;
use Reltool::Trial::Archiving;
use Reltool::Trial::Crashed;
use Reltool::Trial::Faults qw(at_every_call);
use Test::More;

seed_random();

my @vacuum   = qw(vacuum -j1 -t t);
my @compact  = qw(compact -j1 -t t);
my @truncate = qw(truncate -j1 -t hollow);

# Whatever resume takes up, it must also finish.
sub flaws_of_finish {
    my ($trial, $table, $blocks, @arguments) = @_;
    my @flaws = $trial->flaws_after_resume(@arguments);
    return @flaws if $trial->blocks($table) == $blocks || !grep { m{/base/.*\d$} } $trial->changed;
    return (@flaws, "$table is left with " . $trial->blocks($table) . ' blocks');
}

# Options: those of at_every_call(); also_whole, to kill before each write as well as amid it; and
# table, the one that must end up shorter.
sub kill_everywhere {
    my ($trial, $name, $command, %options) = @_;
    return if !wanted($name);
    my $table  = $options{table} // ($command->[0] eq 'truncate' ? 'hollow' : 't');
    my %shim   = %{ $options{shim} // {} };
    my $before = $trial->restore->blocks($table);
    exits($trial->restore($options{start})->run(@{$command}, { shim => \%shim }),
        0, "$name: unharmed");
    my $blocks = $trial->blocks($table);
    cmp_ok($blocks, '<', $before, "$name: it shortens the table");

    my %case = (
        %options,
        command => $command,
        group   => $command->[0] . ($options{sample} ? ' (a sample)' : q{}),
        verdict => sub { flaws_of_finish($trial, $table, $blocks, %shim ? { shim => \%shim } : ()) }
    );
    at_every_call($trial, $name, %case, how => 'tear_at');
    at_every_call(
        $trial, "$name, not torn", %case,
        how  => 'kill_at',
        shim => { %shim, calls => ['write'] }
    ) if $options{also_whole};
    return;
}

sub kill_all_commands {
    my ($trial) = @_;
    for my $wal (qw(--wal=write --wal=skip)) {
        kill_everywhere($trial, "$_->[0] $wal", [ @{$_}, $wal ], also_whole => thorough())
          for \@vacuum, \@truncate, thorough() || $wal =~ /write/ ? \@compact : ();
    }
    for my $run ([@vacuum], thorough() ? ([ @vacuum, '--wal=skip' ], [@compact]) : ()) {
        kill_everywhere(
            $trial, "resume of @{$run}", [qw(resume -j1)],
            also_whole => thorough(),
            start      => $trial->interrupted(@{$run})
        );
    }
    return;
}

sub kill_reclaim {
    return if !wanted('reclaim') && !wanted('unspool');
    my $crashed = Reltool::Trial::Crashed->new;
    my %case    = (
        how    => 'tear_at',
        shim   => { calls => [qw(open write sync truncate allocate rename unlink mkdir)] },
        sample => thorough() ? 0 : 6
    );
    at_every_call(
        $crashed, 'reclaim', %case,
        command => [ $crashed->reclaim ],
        verdict => sub { $crashed->flaws_of_reclaim }
    );
    at_every_call(
        $crashed, 'unspool', %case,
        command => [ $crashed->unspool ],
        start   => $crashed->goal,
        verdict => sub { $crashed->flaws_of_unspool }
    );
    return $crashed->cluster->destroy;
}

my $trial = Reltool::Trial->new;
kill_all_commands($trial);
kill_everywhere($trial, 'compact with little room', \@compact, shim => { $trial->cramped })
  if thorough();
kill_reclaim();

my $datadir = $trial->restore->cluster->datadir;
my $full    = { quota => { $datadir => tree_bytes($datadir) } };
kill_everywhere($trial, 'full disk', [ @vacuum, '--wal=skip' ], shim => $full);

# The WAL fits only into what the cut frees, so it is written afterwards.
sub kill_with_deferred_wal {
    return if !wanted('deferred WAL');
    my $tight = Reltool::Trial->new(rows => 16_000, sql => 'DELETE FROM t WHERE id > 4000;');
    my $data  = $tight->cluster->datadir;
    $tight->remove_spare_segments;
    my %options =
      (start => $tight->state, shim => { quota => { $data => tree_bytes($data) + 700_000 } });

    # The short records that mark the run's start come first in any case.
    my @calls = map { "$_->{kind} $_->{path}" } grep { $_->{kind} ne 'write' || $_->{length} > 1024 }
      @{ $tight->run(@vacuum, { shim => $options{shim} })->{calls} };
    like((grep { m{^truncate .*/base/|^write .*/pg_wal/} } @calls)[0],
        qr/^truncate/, 'the WAL is deferred');
    kill_everywhere($tight, 'deferred WAL', \@vacuum, %options, sample => 100);
    return $tight->cluster->destroy;
}

sub kill_with_journal_in_wal {
    return if !wanted('journal in the WAL');
    my $bare = Reltool::Trial->new(wal_segsize => 16);
    my $data = $bare->cluster->datadir;
    $bare->tree->keep_dense;
    $bare->remove_spare_segments;
    my %options = (start => $bare->state, shim => { quota => { $data => tree_bytes($data) } });
    $bare->run(@compact, '--wal=skip',
        { shim => { %{ $options{shim} }, kill_at => 1, path => '/base/' } });
    like(read_file("$data/PG_VERSION"), qr{pg_wal/\w+[+]\d+}, 'the journal is in the last segment');
    kill_everywhere($bare, 'journal in the WAL', [ @compact, '--wal=skip' ], %options);
    return $bare->cluster->destroy;
}

sub kill_compact_in_rounds {
    return if !wanted('compact in rounds');
    my $long    = Reltool::Trial->in_rounds;
    my @command = (@compact, qw(-m 64kB));
    my $result  = $long->run(@command, '--format=json');
    cmp_ok(relation_in($result, 't')->{index_passes}, '>', 1, 'the TID map takes several rounds');
    kill_everywhere($long, 'compact in rounds', \@command, shim => { calls => ['sync'] });
    return $long->cluster->destroy;
}

sub kill_in_batches {
    my $large   = Reltool::Trial->in_batches;
    my %options = (sample => thorough() ? 0 : 10);
    kill_everywhere($large, 'compact in batches', [qw(compact -j64 -t t)], %options);
    if (thorough()) {
        kill_everywhere($large, 'vacuum in batches', [qw(vacuum -j64 -t t)], sample => 50);
        kill_everywhere(
            $large, 'compact in batches, with little room', [qw(compact -j64 -t t)],
            shim   => { $large->cramped },
            sample => 50
        );
    }
    return $large->cluster->destroy;
}

# The verdict finds a pointer without its chunks, and chunks that have lost their pointer.
sub kill_with_dropped_columns {
    return if !wanted('dropped columns');
    my $dropped = Reltool::Trial->with_dropped_columns;
    my %options = (table => 'toast', sample => thorough() ? 0 : 8);
    my $data    = $dropped->cluster->datadir;
    my $no_room = { quota => { $data => tree_bytes($data) } };
    kill_everywhere($dropped, 'dropped columns', \@compact, %options);
    kill_everywhere(
        $dropped, 'dropped columns on a full disk', [ @compact, '--wal=skip' ],
        %options, shim => $no_room
    );
    kill_everywhere(
        $dropped, 'resume of dropped columns', [qw(resume -j1)],
        %options, start => $dropped->interrupted(@compact)
    ) if thorough();
    return $dropped->cluster->destroy;
}

sub kill_making_room {
    return if !wanted('room in GIN');
    my $crowded = Reltool::Trial->with_crowded_gin;
    my $blocks  = $crowded->blocks('t_pkey');
    $crowded->run(@compact);
    cmp_ok($crowded->blocks('t_pkey'), '>', $blocks, 'the GIN index has to grow');
    kill_everywhere($crowded, "room in GIN, $_", [ @compact, $_ ], sample => thorough() ? 0 : 6)
      for '--wal=write', thorough() ? '--wal=skip' : ();
    return $crowded->cluster->destroy;
}

sub kill_with_small_tables {
    return if !wanted('small tables');
    my $small   = Reltool::Trial->with_small_tables;
    my @command = qw(compact -j1 -t t*);
    my @paths   = map { $_->{path} } @{ $small->run(@command, { shim => { $small->steady } })->{calls} };
    is(scalar(grep { /scratch/ } @paths), 0, 'small tables have no job');
    kill_everywhere($small, 'small tables', \@command, sample => thorough() ? 0 : 4);
    if (thorough()) {
        kill_everywhere($small, "small tables, $_", [ @command, $_ ], sample => 40) for qw(--wal=skip -j3);
        kill_everywhere($small, 'resume of small tables', [qw(resume -j1)], start => $small->interrupted(@command), sample => 60);
    }
    return $small->cluster->destroy;
}

# The command's own calls are not counted.
sub kill_while_archiving {
    return if !wanted('archiving');
    my $archiving = Reltool::Trial::Archiving->new;
    my $start     = $archiving->start;
    my %shim      = (program => 'pg_reltool');
    my %options   = (start   => $start, shim => \%shim, sample => thorough() ? 0 : 3);
    for my $case ([qw(compact command)],
        thorough() ? ([qw(compact spool)], [qw(vacuum command)]) : ())
    {
        kill_everywhere($archiving, "archiving: @{$case}", $archiving->command(@{$case}), %options);
    }
    if (thorough()) {
        my %midway = (%shim, calls => ['rename'], path => '/pg_wal/0', kill_at => 2);
        $archiving->restore($start)
          ->run(@{ $archiving->command(qw(compact command)) }, { shim => { $archiving->steady, %midway } });
        kill_everywhere($archiving, 'archiving: resume', [qw(resume -j1)], %options, start => $archiving->state);
    }
    return $archiving->cluster->destroy;
}

kill_while_archiving();
kill_in_batches();
kill_with_small_tables();
kill_with_dropped_columns();
kill_making_room();
if (thorough()) {
    kill_compact_in_rounds();
    kill_with_deferred_wal();
    kill_with_journal_in_wal();
    kill_everywhere($trial, 'journal elsewhere', [ @vacuum, '--journal-dir', $trial->elsewhere ]);
    kill_everywhere($trial, 'two workers',       [qw(vacuum -j2 -t t -t hollow)]);
    kill_everywhere($trial, 'compact on a full disk', [ @compact, '--wal=skip' ], shim => $full);
    for my $server (grep { wanted($_->major . ', several WAL segments') } all_servers()) {
        my $large =
          Reltool::Trial->new(server => $server, rows => 6000, archive => 1, free => 8 << 20);
        kill_everywhere($large, $server->major . ', several WAL segments', \@vacuum, sample => 15);
        $large->cluster->destroy;
    }
    my $minimal =
      Reltool::Trial->new(checksums => 0, conf => { wal_level => 'minimal', max_wal_senders => 0 });
    kill_everywhere($minimal, 'wal_level=minimal', \@vacuum);
}

done_testing();
