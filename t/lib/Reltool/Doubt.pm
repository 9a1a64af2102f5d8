package Reltool::Doubt;

# A look-up that fails has no answer, and must not be taken for the one that lets a command go on.

use strict;
use warnings;

use Exporter          qw(import);
use Reltool::Campaign qw(thorough no_flaws);

our @EXPORT_OK = qw(holds_in_doubt);

my @LOOK_UPS = qw(look stat list probe read);

# Other processes come and go, so the calls there would not keep their numbers.
my $NOT_IN_PROC = '^/([^p]|p[^r]|pr[^o]|pro[^c])';

# A test that the check accepts the result of each run in which one look-up fails: the first from each
# place in the program on each path. The run is a function of the shim's settings. Unless thorough, only
# paths that match the pattern are tried.
sub holds_in_doubt {
    my ($name, $pattern, $run, $check) = @_;
    my %shim  = (calls => \@LOOK_UPS, no_sync => 1, path => thorough() ? $NOT_IN_PROC : $pattern);
    my @calls = @{ $run->({ %shim, places => 1 })->{calls} };
    my (%tried, @flaws);
    for my $n (1 .. @calls) {
        my $call = $calls[ $n - 1 ];
        next if $tried{ $call->{place} . ($call->{path} =~ s/\d+//gr) }++;
        my $result = $run->({ %shim, fail_at => $n, only_hits => 1 });
        next if $result->{hit} && $check->($result);
        push @flaws, "$call->{kind} of $call->{path}: exit status $result->{exit}, $result->{stderr}";

        # The cluster may have been changed.
        last;
    }
    push @flaws, 'there is no such call' if !@calls;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return no_flaws(\@flaws, "$name, with " . keys(%tried) . ' look-ups that fail');
}

1;
