package Reltool::Probe;

# Runs t/probe/probe.c, which prints what is read from a cluster.

use strict;
use warnings;

use Carp            qw(croak);
use Exporter        qw(import);
use Reltool::System qw(checkout stage run_command);

our @EXPORT_OK = qw(probe try_probe);

my $program = $ENV{RELTOOL_PROBE};

# Returns {exit, stdout, stderr}.
sub try_probe {
    my ($cluster, @arguments) = @_;
    if (!$program) {
        my $target = '.build/default/t/probe/probe';
        system('make', '-s', '-C', checkout(), $target) == 0 or croak "could not build $target";
        $program = checkout() . "/$target";
    }
    return run_command([ stage($program), $cluster->datadir, @arguments ]);
}

# Returns a hash from the first field of the lines to a list of what follows it.
sub probe {
    my ($cluster, @arguments) = @_;
    my $result = try_probe($cluster, @arguments);
    croak "probe @arguments: $result->{stderr}" if $result->{exit};
    my %lines;
    for my $line (split /\n/, $result->{stdout}) {
        my ($kind, $rest) = split /[|]/, $line, 2;
        push @{ $lines{$kind} }, $rest;
    }
    return \%lines;
}

1;
