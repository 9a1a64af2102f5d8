# Whatever a disk could hold after a power cut is whole, or fenced and whole after resume or undo.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/lib";
use List::Util        qw(shuffle);
use Reltool::PowerCut qw(recorded state_after_cut);
use Reltool::Test;
use Reltool::Tree  qw(digest);
use Reltool::Trial qw(thorough wanted no_flaws);
use Test::More;

my $seed = $ENV{RELTOOL_SEED} // 1;
note("seed $seed");
srand $seed;

my @KINDS  = (qw(lost newest), (qw(reordered torn by_file)) x (thorough() ? 3 : 1));
my $SAMPLE = 14;    # states for each case, unless thorough

my $trial  = Reltool::Trial->new;
my $tree   = $trial->tree;
my @vacuum = qw(vacuum -j1 -t t);
my @kept   = (@vacuum, '--undo-file', $trial->undo_file);
my $tried  = 0;

# The events of a command that starts in that state. Replaying them must give what it left.
sub events_of {
    my ($start, @command) = @_;
    my $result = recorded($tree->root, sub { $trial->restore($start)->run(@command, @_) });
    my $events = $result->{events};
    ok(
        $result->{exit} == 0
          && eq_hash(state_after_cut($tree, $start, $events, 'kept'), $trial->state),
        "$command[0] succeeds, and its record is complete"
    ) or diag($result->{stderr});
    return $events;
}

# Unsynced changes pile up until a sync, so a cut just before one can leave all that any cut can.
sub cuts_in {
    my ($events, $from) = @_;
    my @points =
      grep { $_ == @{$events} || $events->[$_]{kind} eq 'sync' || thorough() } $from .. @{$events};
    my @cuts;
    for my $point (@points) {
        push @cuts, map { [ $point, $_ ] } @KINDS;
    }
    return @cuts;
}

# Returns the flaws, and how many different states were tried. Options: start, from (the first event
# to cut at), limit, until_flaw.
sub try_cuts {
    my ($events, $verdict, %options) = @_;
    my (%seen, @flaws);
    for my $cut (shuffle cuts_in($events, $options{from} // 1)) {
        my ($point, $kind) = @{$cut};
        my $state =
          state_after_cut($tree, $options{start} // {}, [ @{$events}[ 0 .. $point - 1 ] ], $kind);
        next if $seen{ digest($state) }++;
        $trial->restore($state);
        push @flaws, map { "$kind after event $point: $_" } $verdict->();
        last if @flaws && $options{until_flaw} || keys %seen == ($options{limit} // 0);
    }
    return (\@flaws, scalar keys %seen);
}

sub survives {
    my ($name, @arguments) = @_;
    return if !wanted($name);
    my ($flaws, $states) = try_cuts(@arguments, thorough() ? () : (limit => $SAMPLE));
    $tried += $states;
    return no_flaws($flaws, "$name: $states states");
}

sub is_lasting {
    my ($name, $events, $start) = @_;
    my %after = map { $_ => state_after_cut($tree, $start // {}, $events, $_) } qw(kept lost);
    return ok(eq_hash($after{lost}, $after{kept}), "$name: all is on disk when it exits");
}

sub by_resume { return $trial->flaws_after_resume }
sub by_undo   { return $trial->flaws_after_undo }

my @runs = ([@vacuum], [ @vacuum, '--wal=skip' ], [qw(truncate -t hollow)], [qw(compact -j1 -t t)]);
push @runs, [ @vacuum, '--journal-dir', $trial->elsewhere ], [qw(vacuum -j2 -t t -t hollow)],
  [qw(truncate -t hollow --wal=skip)]
  if thorough();
for my $run (@runs) {
    my $events = events_of({}, @{$run});
    is_lasting("@{$run}", $events);
    survives("@{$run}", $events, \&by_resume);
}

survives('compact, then undone', events_of({}, 'compact', @kept[ 1 .. $#kept ]), \&by_undo);

my $run      = events_of({}, @kept);
my $finished = $trial->state;
survives('a run, then undone',             $run, \&by_undo);
survives('a run, then resumed and undone', $run, sub { (by_resume(), by_undo()) }) if thorough();

my $undo = events_of($finished, 'undo', $trial->undo_file);
is_lasting('undo', $undo, $finished);
survives('undo', $undo, \&by_undo, start => $finished);

# A killed process leaves changes in the kernel's cache, which the next one must sync too.
my @kills = grep { $run->[$_]{kind} eq 'sync' } 0 .. $#{$run} - 1;
@kills = (grep { $run->[$_]{path} =~ m{/base/} } @kills)[0] if !thorough();
for my $kill (wanted('after a kill') ? @kills : ()) {
    my @before = @{$run}[ 0 .. $kill - 1 ];
    my $killed = state_after_cut($tree, {}, \@before, 'kept');
    next if !$trial->restore($killed)->is_fenced;
    for ([ \&by_resume, qw(resume -j1) ], [ \&by_undo, 'undo', $trial->undo_file ]) {
        my ($verdict, @command) = @{$_};
        my $events = [ @before, @{ events_of($killed, @command) } ];
        my ($flaws, $states) =
          try_cuts($events, $verdict, from => $kill, limit => $SAMPLE * (thorough() ? 4 : 1));
        $tried += $states;
        no_flaws($flaws, "$command[0] after a kill at event $kill: $states states");
    }
}
note("$tried states in all");

# The rig must notice when the syncs of one kind of file are left out.
my %needs_sync = (
    'the table'     => qr{/base/},
    'the journal'   => qr/pg_reltool/,
    'the WAL'       => qr{/pg_wal/},
    'the undo file' => qr/undo$/,
    'pg_control'    => qr/pg_control/,
    'PG_VERSION'    => qr/PG_VERSION/,
    'the directory' => qr/^data$/
);
for my $what (grep { wanted("without the syncs of $_") }
    thorough() ? sort keys %needs_sync : 'the WAL')
{
    my @events = grep { $_->{kind} ne 'sync' || $_->{path} !~ $needs_sync{$what} } @{$run};
    my ($flaws) = try_cuts(
        \@events, $what =~ /undo/ ? \&by_undo : \&by_resume,
        until_flaw => 1,
        thorough() ? () : (from => scalar @events)
    );
    ok(scalar @{$flaws}, "without the syncs of $what, a flaw is found");
    note($flaws->[0] =~ s/\n.*//sr) if @{$flaws};
}

if (thorough() && wanted('compact in rounds')) {
    $trial = Reltool::Trial->in_rounds;
    $tree  = $trial->tree;
    my ($flaws, $states) =
      try_cuts(events_of({}, qw(compact -j1 -t t -m 64kB)), \&by_resume, limit => 60);
    no_flaws($flaws, "compact in rounds: $states states");
}

done_testing();
