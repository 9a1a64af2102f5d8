# Whichever call fails: a message, an exit status that tells the truth, and nothing lost.

use strict;
use warnings;

use Errno qw(EIO EMFILE);
use FindBin;
use lib "$FindBin::Bin/../lib";
use POSIX             qw(strerror);
use Reltool::Campaign qw(thorough sample_size wanted some seed_random);
use Reltool::Test;
use Reltool::Trial;
use Reltool::Trial::Archiving;
use Reltool::Trial::Crashed;
use Reltool::Trial::Faults qw(at_every_call);
use Reltool::Trial::Rescue;
use Test::More;

seed_random();

my $SAMPLE  = 3;    # calls for each command and failure, unless thorough
my @WRITING = qw(open write sync truncate allocate rename unlink close mkdir symlink hint);

my $FULL = 'space|room|quota';

# What goes wrong, with which settings of the shim, and the reason that a message must give.
my %FAILURE = (
    'EIO'              => [ fail_at => { calls => [ @WRITING, 'read' ] },         strerror(EIO) ],
    'EIO in a look-up' => [ fail_at => { calls => [qw(stat list)] },              strerror(EIO) ],
    'EDQUOT'           => [ fail_at => { calls => \@WRITING, errno => 'EDQUOT' }, $FULL ],
    'EMFILE' => [ fail_at => { calls => [qw(open look)], errno => 'EMFILE' }, strerror(EMFILE) ],
    'ENOSPC from then on' =>
      [ fail_at => { calls => [qw(write allocate)], errno => 'ENOSPC', persist => 1 }, $FULL ],
    'a short transfer'       => [ short_at => { calls => [qw(read write)] } ],
    'no memory'              => [ starve   => {},               'memory' ],
    'no memory from then on' => [ starve   => { persist => 1 }, 'memory' ],
);

# Where a sync that fails for lack of room need not end the run:
#   the undo file goes back to its last sync, and compact does without what it wanted the room for
#   a lent file that does not fit back is copied anew, after a reclaim
#   the server makes a .ready file that is missing
#   on btrfs, raising or lifting the fence starts over once some files are removed. The sync of the data
#   directory belongs to the lift
#   a rescue warns of a first reclaim that has failed, and syncs all before it replays the WAL
sub may_go_on {
    my ($result) = @_;
    my $path = $result->{hit}{path};
    return
         $path =~ m{(?:/undo|[.]successor|[.]ready)$}
      || $path =~ m{/data(?:/PG_VERSION)?$} && $result->{stderr} =~ /is on btrfs/
      || $result->{stderr} =~ /warning: could not \w*sync/ && "$result->{stdout}$result->{stderr}" =~ /Replaying/;
}

# Some failures can be worked around in silence, but hardly that of a sync.
sub flaws_of_message {
    my ($result, $reason) = @_;
    my $is_as_usual = $result->{exit} == $result->{unharmed}{exit};
    my $is_excused  = ($reason // q{}) eq $FULL && may_go_on($result);
    return if $is_as_usual && ($result->{hit}{kind} ne 'sync' || $is_excused);
    return "exit status $result->{exit}" if !$reason || $result->{exit} > 4 || $result->{exit} == 0;

    # A child that fails before it runs its program can say so only by its exit status.
    return if $result->{hit}{path} eq '/dev/null';
    return "$result->{stderr}$result->{stdout}" =~ /$reason/
      ? ()
      : "exit status $result->{exit}, and no word of \"$reason\"";
}

sub flaws_of_status {
    my ($trial, $result, $start) = @_;
    my ($status, $now) = @{$result}{qw(exit state)};

    # After a failed sync nobody knows what the disk holds.
    return 'exit status 3, but not fenced'
      if $status == 3 && !$trial->is_fenced && $result->{stderr} !~ /could not \w*sync/;
    return "exit status $status, but fenced" if $status % 2 == 0 && $trial->is_fenced;
    return                                   if $status != 1;

    # The call that fails may be the one that was to remove a file of the run's own.
    my $own    = qr{^data/(?:postmaster|pg_wal/pg_reltool[.]unspool/)};
    my %either = (%{$now}, %{$start});
    my $text   = sub {
        my ($state, $name) = @_;
        exists $state->{$name} ? $state->{$name} // 'gone' : 'as at first';
    };
    my @changed =
      sort grep { m{^data/} && !/$own/ && $text->($now, $_) ne $text->($start, $_) } keys %either;
    return @changed ? "exit status 1, but $changed[0] changed" : ();
}

# The options are those of at_every_call(); "only", a pattern for the failures; and "places_for", a
# function that gives the option "places" for a failure. The verdict is chosen by a function of the result.
sub fail_everywhere {
    my ($trial, $name, $verdict_for, %case) = @_;
    for my $failure (sort grep { $_ =~ ($case{only} // qr/./) } keys %FAILURE) {
        my ($how, $shim, $reason) = @{ $FAILURE{$failure} };
        my $check = sub {
            my ($result) = @_;
            return flaws_of_message($result, $reason),
              flaws_of_status($trial, $result, $case{start} // {}),
              $trial->judge_once($result->{digest}, $verdict_for->($result));
        };
        at_every_call(
            $trial, "$name, $failure",
            sample => thorough() ? 0 : $SAMPLE,
            %case,
            group  => $case{group} // $name,
            places => $case{places_for} && $case{places_for}->($failure),
            how    => $how,
            shim   => { %{$shim}, %{ $case{shim} // {} } },
            check  => $check
        );
    }
    return;
}

my $trial = Reltool::Trial->new;

sub by_resume { return $trial->flaws_after_resume }
sub by_undo   { return $trial->flaws_after_undo }

sub by_resume_and_undo {
    my @flaws = by_resume();
    return @flaws || !-e $trial->undo_file ? @flaws : by_undo();
}

# Undo must work whenever the undo file did not itself fail, and resume always.
sub after_run {
    my ($result) = @_;
    return $result->{exit} == 2
      && $result->{stderr} =~ /undo|memory/ ? \&by_resume : \&by_resume_and_undo;
}

sub after_undo { return \&by_undo }

sub kept { my @words = @_; return [ @words, '-j1', '--undo-file', $trial->undo_file ] }

my $vacuum  = kept(qw(vacuum -t t));
my $compact = kept(qw(compact -t t));
my $resume  = [qw(resume -j1)];
my $undo    = [ 'undo', $trial->undo_file ];
$trial->run(@{$vacuum});
my $finished    = $trial->state;
my $interrupted = $trial->interrupted(@{$vacuum});

fail_everywhere($trial, 'vacuum',           \&after_run, command => $vacuum);
fail_everywhere($trial, 'compact',          \&after_run, command => $compact);
fail_everywhere($trial, 'resume of vacuum', \&after_run, command => $resume, start => $interrupted);
fail_everywhere($trial, 'undo',             \&after_undo, command => $undo,  start => $finished);
if (thorough()) {
    fail_everywhere($trial, 'truncate', \&after_run,
        command => [qw(truncate -j1 -t hollow --wal=skip)]);
    fail_everywhere(
        $trial, 'resume of compact', \&after_run,
        command => $resume,
        start   => $trial->interrupted(@{$compact})
    );
    fail_everywhere(
        $trial, 'undo of a killed run', \&after_undo,
        command => $undo,
        start   => $interrupted
    );
}

# Whatever fails, the TOAST values go with their pointers or not at all.
if (grep { wanted("dropped columns, $_") } keys %FAILURE) {
    my $plain = $trial;
    $trial = Reltool::Trial->with_dropped_columns;
    fail_everywhere(
        $trial, 'dropped columns', \&after_run,
        command => kept(qw(compact -t t)),
        thorough() ? () : (only => qr/^EIO$|EDQUOT/)
    );
    $trial->cluster->destroy;
    $trial = $plain;
}

# A small table whose reading fails is done again by a job. A lost batch takes several with it.
if (grep { wanted("small tables, $_") } keys %FAILURE) {
    my $plain = $trial;
    $trial = Reltool::Trial->with_small_tables;
    fail_everywhere(
        $trial, 'small tables', \&after_run,
        command => kept(qw(compact -t t*)),
        thorough() ? (sample => 100) : (only => qr/^EIO$/)
    );
    $trial->cluster->destroy;
    $trial = $plain;
}

# Other ways to write: with little room, in the background, and past the journal.
if (thorough()) {
    fail_everywhere(
        $trial, 'compact with little room', \&after_run,
        command => $compact,
        shim    => { $trial->cramped },
        only    => qr/EDQUOT|ENOSPC/
    );
    $trial = Reltool::Trial->in_batches;
    fail_everywhere(
        $trial, 'compact in batches', \&after_run,
        command => [qw(compact -j64 -t t)],
        only    => qr/EDQUOT/
    );
    fail_everywhere(
        $trial, 'vacuum in batches', \&after_run,
        command => [qw(vacuum -j64 -t t)],
        only    => qr/ENOSPC/
    );
    fail_everywhere(
        $trial, 'compact in batches (a sample)', \&after_run,
        command => [qw(compact -j64 -t t)],
        only    => qr/^EIO$|memory$|short/,
        sample  => 40
    );
    $trial = Reltool::Trial->in_many_files;
    fail_everywhere(
        $trial, 'syncs of many files', \&after_run,
        command => [qw(vacuum -j1 -s many)],
        shim    => { calls => ['sync'], fs_type => 'ext4' },
        only    => qr/^EIO$/
    );
}

if (thorough() && wanted('room in GIN')) {
    $trial = Reltool::Trial->with_crowded_gin;
    fail_everywhere(
        $trial, 'room in GIN', \&after_run,
        command => kept(qw(compact -t t)),
        only    => qr/EDQUOT/
    );
}

# Segments are synced as the WAL leaves them behind. The journal is too large to start over meanwhile.
if (thorough() && wanted('a long WAL (a sample), EIO')) {
    $trial = Reltool::Trial->with_long_wal;
    fail_everywhere(
        $trial, 'a long WAL (a sample)', \&after_run,
        command => [qw(vacuum -j1 -t t)],
        shim    => { calls => ['sync'], path => '/pg_wal/0' },
        only    => qr/^EIO$/,
        sample  => 8
    );
}

my $crashed = Reltool::Trial::Crashed->new;
sub by_reclaim { return $crashed->flaws_of_reclaim }
sub by_unspool { return $crashed->flaws_of_unspool }
fail_everywhere($crashed, 'reclaim', sub { \&by_reclaim }, command => [ $crashed->reclaim ]);
fail_everywhere(
    $crashed, 'unspool', sub { \&by_unspool },
    command => [ $crashed->unspool ],
    start   => $crashed->goal
) if thorough();
fail_everywhere(
    $crashed, 'unspool, looking at the spool', sub { \&by_unspool },
    command => [ $crashed->unspool ],
    start   => $crashed->goal,
    only    => qr/look-up/,
    shim    => { calls => ['stat'], path => '/spool/0' }
);

if (grep { wanted("archiving to a command, $_") || wanted("archiving to a spool, $_") } keys %FAILURE) {
    $trial = Reltool::Trial::Archiving->new;
    my %case = (start => $trial->start, shim => { program => 'pg_reltool' }, group => 'archiving');
    fail_everywhere(
        $trial, "archiving to a $_", sub { \&by_resume }, %case,
        command => $trial->command('compact', $_),
        thorough() ? (sample => $ENV{RELTOOL_SAMPLE} // 20) : (sample => 2, only => qr/^EIO$/)
    ) for 'spool', thorough() ? 'command' : ();
    $trial->cluster->destroy;
}

# Each run takes too long to try every call.
if (thorough() && grep { wanted("compact in rounds (a sample), $_") } keys %FAILURE) {
    $trial = Reltool::Trial->in_rounds;
    fail_everywhere(
        $trial, 'compact in rounds (a sample)', \&after_run,
        command => kept(qw(compact -t t -m 64kB)),
        sample  => 4
    );
}

my $rescue = Reltool::Trial::Rescue->new;

# A call that fails may be the one that was to clear something away.
sub by_rescue { return $rescue->flaws_after_resume('nowhere') }

# Returns the options of fail_everywhere() for that case, or for its resume.
sub of_rescue {
    my ($name, $resumed) = @_;
    my %case = %{ $rescue->choose($name) }{qw(command start exit group)};
    return (%case, $resumed ? (command => $resume, exit => 0, start => $rescue->interrupted) : ());
}

# These cases make 290,000 calls, most of them in loops over files. So each chain of callers fails once:
# for lack of room in every case, and in the other ways in the first case that has it.
my %tried;
sub places_for { my ($failure) = @_; return $failure =~ /EDQUOT|ENOSPC/ ? {} : ($tried{$failure} //= {}) }

for my $name ($rescue->cases('loan of the WAL', 'move of the WAL', 'recovery')) {

    # That one only removes files.
    my @failures = grep { $name !~ /^reclaim behind/ || !/^ENOSPC/ } sort keys %FAILURE;
    my $only     = join q{|}, thorough() ? @failures : some(1, @failures);
    for my $title ($name, thorough() ? "resume of $name" : ()) {
        next if !grep { wanted("$title, $_") } @failures;
        fail_everywhere(
            $rescue, $title, sub { \&by_rescue },
            of_rescue($name, $title ne $name),
            sample => sample_size(1),
            only   => qr/^(?:$only)$/,
            sample_size(1) || $ENV{RELTOOL_EVERY_CALL} ? () : (places_for => \&places_for)
        );
    }
}

# Failures that a sample would rarely meet. Each is tried at every such call, or in the quick form
# at two.
for my $case (
    [ 'recovery',   0, 'reading pg_control',  EMFILE             => look => '/pg_tde$' ],
    [ 'recovery',   1, 'reading the fence',   EIO                => read => '/data/PG_VERSION$' ],
    [ 'recovery',   1, 'listing files',       EMFILE             => look => '/pg_xact' ],
    [ 'statements', 0, 'reading the catalog', 'EIO in a look-up' => stat => '/base/[0-9]+/2662$' ],
    [ 'loan of relations', 0, 'finding its last start', 'EIO in a look-up' => stat => '/data$' ],
    [ 'recovery',   0, 'seeking recovery.conf', 'EIO in a look-up' => stat => '/recovery.conf$' ],
    [ 'recovery',   0, 'opening its script',    EMFILE => look => '/pg_reltool.sql$' ],
    [ 'loan of relations', 0, 'reading the slots', EMFILE => look => '/pg_replslot$' ],
    [ 'move behind a compact', 1, 'taking the move back', EIO => unlink => '/elsewhere/new/wal/0' ],
    [ 'loan of the WAL', 0, 'looking at pg_wal', 'EIO in a look-up' => stat => '/data/[.]$' ],
    [ 'loan of the WAL', 0, 'listing the lent WAL', 'EIO in a look-up' => stat => '/pg_reltool[.]borrowed.*/pg_wal/0' ],
    [ 'recovery',   0, 'measuring a relation',  'EIO in a look-up' => stat => '/base/[0-9]+/[0-9]{5}[.]1$' ],
    [ 'statements', 0, 'seeking their output',  'EIO in a look-up' => stat => '/tmp/[^/]+/base$' ],
    [ 'target',     0, 'lifting the fence',   EIO => truncate            => '/data/PG_VERSION$' ],
  )
{
    my ($name, $resumed, $what, $failure, $call, $path) = @{$case};
    next if !wanted("$name, $what, $failure");
    fail_everywhere(
        $rescue, "$name, $what", sub { \&by_rescue },
        of_rescue($name, $resumed),
        only   => qr/^$failure$/,
        shim   => { calls => [$call], path => $path },
        sample => thorough() ? 0 : 2
    );
}

done_testing();
