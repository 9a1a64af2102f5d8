package Reltool::Trial::Faults;

# Runs a command on a Reltool::Trial again and again, with a fault at each of its calls in turn.

use strict;
use warnings;

use Carp              qw(croak);
use Exporter          qw(import);
use File::Basename    qw(basename);
use Reltool::Campaign qw(wanted spots report_case);
use Reltool::Shim     qw(shim_environment);
use Reltool::System   qw(checkout scratch_dir stage read_file write_file);
use Reltool::Tool     qw(tool_path);
use Reltool::Tree     qw(digest);

our @EXPORT_OK = qw(at_every_call);

my ($count_file, $places_file);

sub _starved {
    my ($trial, $command, $shim, $n) = @_;
    my @libraries = map { checkout() . "/.build/$_.so" } qw(starve shim);
    -e or croak "$_ is not built" for @libraries;
    $count_file  //= scratch_dir() . '/count';
    $places_file //= scratch_dir() . '/places';
    my %env = (
        shim_environment({ %{$shim}, calls => [], program => basename(tool_path()) }),
        LD_PRELOAD     => join(q{ }, map { stage($_) } @libraries),
        STARVE_AT      => $n,
        STARVE_PERSIST => $shim->{persist},
        STARVE_COUNT   => write_file($count_file, q{}),
        STARVE_PLACES  => $shim->{places} && write_file($places_file, q{})
    );
    my $result = $trial->run(@{$command}, { env => \%env });
    my $calls  = read_file($count_file) || $n;
    $result->{hit} = { kind => 'allocation', path => 'memory' } if $n && $calls >= $n;
    $result->{calls} = [ map { { place => $_, path => 'memory' } } split /\n/, read_file($places_file) ]
      if $shim->{places};
    return ($result, $calls);
}

# With an n of 0 nothing goes wrong, and the number of calls follows the result.
sub _run {
    my ($trial, $case, $n) = @_;
    my %shim = ($trial->steady, %{ $case->{shim} // {} });
    $shim{places} = 1 if !$n && $case->{places};
    $trial->restore($case->{start});
    return _starved($trial, $case->{command}, \%shim, $n) if $case->{how} eq 'starve';

    @shim{ $case->{how}, 'only_hits' } = ($n, 1) if $n;
    my $result = $trial->run(@{ $case->{command} }, { shim => \%shim });
    return ($result, scalar @{ $result->{calls} });
}

# The number of one call from each place that is not yet in the hash.
sub _at_new_places {
    my ($name, $calls, $tried) = @_;
    my %numbers;
    push @{ $numbers{ $calls->[ $_ - 1 ]{place} } }, $_ for 1 .. @{$calls};
    my @due = sort { $a <=> $b } map { $_->[ (spots("$name $_->[0]", 1, scalar @{$_}))[0] - 1 ] }
      @numbers{ grep { !$tried->{$_}++ } keys %numbers };
    return @due;
}

# A test of one case:
#   command   its words
#   start     the state that each run starts from; by default the first
#   how       starve, or what the shim is to do: kill_at, tear_at, fail_at, short_at or signal_at
#   shim      further settings, such as the calls that count
#   verdict   returns the flaws of the cluster as it is. It is asked once for each state
#   check     returns the flaws of a result, which has {state} and the run without a fault as
#             {unharmed}. It may call the trial's judge_once()
#   exit      the status of the run without a fault, if that is not 0 or 2
#   sample    try only so many calls
#   places    a hash, which cases may share: try only one call for each chain of callers
#   group     its row in the totals; by default the command
sub at_every_call {
    my ($trial, $name, %case) = @_;
    return if !wanted($name);
    my ($unharmed, $calls) = _run($trial, \%case, 0);
    my @due =
        $case{sample} ? spots($name, $case{sample}, $calls)
      : $case{places} ? _at_new_places($name, $unharmed->{calls}, $case{places})
      :                 1 .. $calls;
    return if $calls && !@due;
    my ($hits, %states, @flaws) = (0);
    push @flaws, "it fails by itself: $unharmed->{stderr}"
      if $case{exit} ? $unharmed->{exit} != $case{exit} : $unharmed->{exit} % 2;

    while (my $n = shift @due) {
        my ($result) = _run($trial, \%case, $n);

        # Threads can make more calls in one run than in another, or fewer.
        my $hit = $result->{hit};
        push @due, int($n / 2) if !$hit && !$hits && !@due && $n > 1;
        next if !$hit;
        push @due, $n + 1 if !@due && !$case{sample} && !$case{places};
        $hits++;
        $result->{unharmed}                                     = $unharmed;
        $result->{state}                                        = $trial->state;
        $states{ $result->{digest} = digest($result->{state}) } = 1;

        my $where = "$hit->{kind} $n (" . ($hit->{path} =~ s{.*/data/}{}r) . ')';
        my $said  = $result->{stderr} =~ s/.*kept in memory.*\n//gr;
        push @flaws,
          map { "$where: $_" . ($said && "; it said: $said") }
          $case{check}   ? $case{check}->($result)                               : (),
          $case{verdict} ? $trial->judge_once($result->{digest}, $case{verdict}) : ();
    }
    push @flaws, 'no call was hit' if !$hits;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return report_case(
        $case{group} // $case{command}[0], $name, \@flaws,
        calls  => $hits,
        states => scalar keys %states
    );
}

1;
