# vacuum against the server's VACUUM in single-user mode, or compact against its VACUUM FULL, on
# copies of one cluster.
#
#     perl -It/lib bench/vacuum.pl vacuum|compact ROWS RUNS [PATTERN...]
#
# Checksums and syncs are on for both, and both start with the files in the page cache and nothing
# left to write back. The server has its default buffer pool, and as much memory for dead TIDs as
# the tool has by default. Its time includes its start and its shutdown checkpoint, as the tool's does.

use strict;
use warnings;

use List::Util qw(max min);
use Reltool::Test;
use Reltool::Workload qw(patterns workload_cluster server_vacuum heap_blocks);
use Time::HiRes       qw(time);

my ($command, $rows, $runs, @patterns) = @ARGV;
die "usage: $0 COMMAND ROWS RUNS [PATTERN...]\n" if !$rows || !$runs;

my %SETTINGS  = (fsync  => 'on', shared_buffers => '128MB', maintenance_work_mem => '256MB');
my %CONTENDER = (
    server => sub { server_vacuum($_[0], $command eq 'compact' ? 'FULL' : q{}) },
    tool   => \&run_tool
);

sub run_tool {
    my ($cluster) = @_;
    my $run = $cluster->reltool($command, qw(-d postgres -t accounts));
    die "pg_reltool exited with $run->{exit}:\n$run->{stdout}$run->{stderr}\n" if $run->{exit};
    return;
}

sub median {
    my @values = @_;
    my @sorted = sort { $a <=> $b } @values;
    return ($sorted[ $#sorted / 2 ] + $sorted[ @sorted / 2 ]) / 2;
}

# Returns the seconds taken, and the heap's blocks afterwards.
sub measure {
    my ($original, $name, $verify) = @_;
    my $copy = $original->copy;
    run_or_die([ 'find', $copy->datadir, qw(-exec sync {} +) ]);
    my $started = time;
    $CONTENDER{$name}->($copy);
    my $seconds = time - $started;

    # VACUUM FULL gives the table another file.
    $copy->start->relation_path('accounts');
    my @result = ($seconds, heap_blocks($copy->stop));
    die "the $name left dead tuples\n"
      if $verify && %{ dead_tuples($copy, tables => ['accounts'], in_place => 1) };
    $copy->destroy;
    return @result;
}

sub summary {
    my @seconds = @_;
    return sprintf '%.2f (%.2f-%.2f)', median(@seconds), min(@seconds), max(@seconds);
}

STDOUT->autoflush;
tool_path();    # Puts the binary in place before the clock runs.
printf "$command on PostgreSQL %d, %d rows; seconds as median (least-most) of %d runs\n",
  default_server()->major, $rows, $runs;
my $LINE = "%-8s %20s %20s %9s %14s %12s\n";
printf $LINE, 'pattern', 'server', 'pg_reltool', 'speed-up', 'server blocks', 'tool blocks';

for my $pattern (@patterns ? @patterns : patterns()) {
    my $original = workload_cluster($pattern, $rows, conf => \%SETTINGS);
    my (%seconds, %blocks);
    for my $run (1 .. $runs) {
        for my $name ($run % 2 ? qw(server tool) : qw(tool server)) {
            ($seconds{$name}[ $run - 1 ], $blocks{$name}) = measure($original, $name, $run == 1);
        }
    }
    $original->destroy;
    my ($server, $tool) = @seconds{qw(server tool)};
    printf $LINE, $pattern, summary(@{$server}), summary(@{$tool}),
      sprintf('%.1fx', median(@{$server}) / median(@{$tool})), @blocks{qw(server tool)};
    die "the tool left a larger heap than the server\n" if $blocks{tool} > $blocks{server};
}
