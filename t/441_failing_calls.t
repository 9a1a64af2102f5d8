# Whichever call fails: a message, an exit status that tells the truth, and nothing lost.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/lib";
use List::Util qw(shuffle);
use Reltool::Test;
use Reltool::Trial qw(thorough wanted no_flaws preload);
use Test::More;

my $seed = $ENV{RELTOOL_SEED} // 1;
note("seed $seed");
srand $seed;

my $SAMPLE  = 3;    # calls for each command and failure, unless thorough
my @WRITING = qw(open write sync truncate allocate rename unlink close);
my %FAILURE = (
    'EIO'                 => [ fail_at => { calls => [ @WRITING, 'read' ] } ],
    'ENOSPC from then on' =>
      [ fail_at => { calls => [qw(write allocate)], errno => 'ENOSPC', persist => 1 } ],
    'EDQUOT'                 => [ fail_at  => { calls  => \@WRITING, errno => 'EDQUOT' } ],
    'a short transfer'       => [ short_at => { calls  => [qw(read write)] } ],
    'no memory'              => [ starve   => { STARVE => 'memory' } ],
    'no memory from then on' => [ starve   => { STARVE => 'memory', STARVE_PERSIST => 1 } ],
    'EMFILE'                 => [ starve   => { STARVE => 'descriptors' } ],
);

my $trial      = Reltool::Trial->new;
my $count_file = write_file(scratch_dir() . '/count', q{});
my @undo       = ('undo', $trial->undo_file);
my @compact    = (qw(compact -j1 -t t --undo-file), $trial->undo_file);
my @vacuum     = (qw(vacuum -j1 -t t --undo-file),  $trial->undo_file);

# With an n of 0 nothing fails. Returns the result, and how many calls were made.
sub run_failing {
    my ($command, $failure, $n) = @_;
    my ($how, $settings) = @{ $FAILURE{$failure} };
    if ($how ne 'starve') {
        my $result = $trial->run(@{$command}, { shim => { %{$settings}, $n ? ($how => $n) : () } });
        return ($result, scalar @{ $result->{calls} });
    }
    my %env    = (%{$settings}, preload('starve'), STARVE_AT => $n, STARVE_COUNT => $count_file);
    my $result = $trial->run(@{$command}, { env => \%env });
    return ($result, read_file($count_file));
}

sub flaws_of_status {
    my ($result, $start, $failure) = @_;
    my $status = $result->{exit};
    return "exit status $status" if $status > ($failure =~ /short/ ? 0 : 3);
    return "exit status $status without a message"
      if $status && "$result->{stderr}$result->{stdout}" !~ /error: |warning: |skipped/i;

    # After a failed sync nobody knows what the disk holds.
    return 'exit status 3, but not fenced'
      if $status == 3 && !$trial->is_fenced && $result->{stderr} !~ /could not fsync/;
    return "exit status $status, but fenced" if $status % 2 == 0 && $trial->is_fenced;
    return                                   if $status != 1;

    my $now    = $trial->state;
    my %either = (%{$now}, %{$start});
    return map { "exit status 1, but $_ changed" }
      grep     { m{^data/(?!postmaster)} && ($now->{$_} // q{}) ne ($start->{$_} // q{}) }
      keys %either;
}

# Undo must work whenever the undo file did not itself fail, and resume always.
sub flaws_of_run {
    my ($result) = @_;
    my @flaws = $trial->flaws_after_resume;
    return @flaws
      if @flaws
      || $result->{stderr} =~ /undo|memory/ && $result->{exit} == 2
      || !-e $trial->undo_file;
    return $trial->flaws_after_undo;
}

sub fail_everywhere {
    my ($command, $start, $verdict, %options) = @_;
    my $name   = $options{name}   // $command->[0];
    my $sample = $options{sample} // (thorough() ? 0 : $SAMPLE);
    for my $failure (grep { wanted("$name, $_") } sort keys %FAILURE) {
        $trial->restore($start);
        my (undef, $calls) = run_failing($command, $failure, 0);
        my @chosen =
          grep { defined } (shuffle 1 .. $calls)[ 0 .. ($sample || $calls) - 1 ];
        my @flaws = @chosen ? () : 'no call was seen';
        for my $n (sort { $a <=> $b } @chosen) {
            $trial->restore($start);
            my ($result) = run_failing($command, $failure, $n);
            push @flaws,
              map { "call $n: $_; it said: " . ($result->{stderr} =~ s/.*kept in memory.*\n//r) }
              flaws_of_status($result, $start, $failure), $verdict->($result);
        }
        no_flaws(\@flaws, "$name, $failure: " . @chosen . " of $calls calls");
    }
    return;
}

$trial->run(@vacuum);
my $finished = $trial->state;
$trial->restore->run(@vacuum, { shim => { tear_at => 2, path => '/base/', calls => ['write'] } });
my $interrupted = $trial->state;

fail_everywhere(\@vacuum,         {},           \&flaws_of_run);
fail_everywhere(\@compact,        {},           \&flaws_of_run);
fail_everywhere([qw(resume -j1)], $interrupted, \&flaws_of_run);
fail_everywhere(\@undo,           $finished,    sub { $trial->flaws_after_undo });
if (thorough()) {
    fail_everywhere([qw(truncate -j1 -t hollow --wal=skip)], {}, \&flaws_of_run);
    fail_everywhere(\@undo, $interrupted,                        sub { $trial->flaws_after_undo });
    $trial = Reltool::Trial->in_rounds;
    fail_everywhere(
        [ qw(compact -j1 -t t -m 64kB --undo-file), $trial->undo_file ], {}, \&flaws_of_run,
        name   => 'compact in rounds',
        sample => 8
    );
}

done_testing();
