package Reltool::Campaign;

# What the crash tests share. Each has a quick form for "make check", and a long one for its own
# target in t/campaigns.mk, which adds up the counts of all its files at the end.

use strict;
use warnings;

use Digest::SHA     qw(sha1);
use Exporter        qw(import);
use List::Util      qw(pairs shuffle sum uniq);
use Reltool::System qw(append_file read_file);
use Test::More      ();

our @EXPORT_OK = qw(thorough sample_size wanted seed_random some spots no_flaws report_case);

my $cpu_reported = 0;

# Whether the long form is wanted.
sub thorough { return $ENV{RELTOOL_THOROUGH} }

# How many calls or states a costly case tries: so many in the quick form, and in the long one
# RELTOOL_SAMPLE, or else 0, which stands for all.
sub sample_size {
    my ($quick) = @_;
    return thorough() ? $ENV{RELTOOL_SAMPLE} // 0 : $quick;
}

# Whether a case is among those that the pattern RELTOOL_CASES picks.
sub wanted {
    my ($name) = @_;
    return !$ENV{RELTOOL_CASES} || $name =~ /$ENV{RELTOOL_CASES}/;
}

sub _seed { return $ENV{RELTOOL_SEED} // 1 }

sub seed_random {
    my $seed = _seed();
    Test::More::note("seed $seed");
    srand $seed;
    return;
}

# So many of the items, at random, or all if there are no more.
sub some {
    my ($count, @items) = @_;
    @items = shuffle @items;
    return splice @items, 0, $count;
}

# So many of the numbers from 1 to the highest, in order. They follow from the seed and the case's name
# alone, so a case that has failed fails again by itself, whatever ran before it.
sub spots {
    my ($name, $count, $highest) = @_;
    return 1 .. $highest if $count >= $highest;
    my ($draw, %chosen) = (0);
    while (keys %chosen < $count) {
        my $random = unpack 'N', sha1(join q{ }, _seed(), $name, $draw++);
        $chosen{ 1 + int($highest * $random / 2**32) } = 1;
    }
    my @spots = sort { $a <=> $b } keys %chosen;
    return @spots;
}

sub no_flaws {
    my ($flaws, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return 1 if Test::More::is(scalar @{$flaws}, 0, $name);
    Test::More::diag(substr $_, 0, 2000) for grep { defined } @{$flaws}[ 0 .. 19 ];
    return 0;
}

# A test that a case has no flaws. Its counts, as UNIT => NUMBER, go to the totals of its group.
sub report_case {
    my ($group, $name, $flaws, @counts) = @_;
    my $cpu = sum(times) - $cpu_reported;
    $cpu_reported += $cpu;
    if (my $file = $ENV{RELTOOL_TOTALS}) {
        append_file(
            $file,
            join q{},
            map { "$group\t$_->[0]\t$_->[1]\n" }
              pairs(cases => 1, @counts, flaws => scalar @{$flaws}, 'CPU s' => $cpu)
        );
    }
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return no_flaws($flaws, "$name: " . join ', ', map { "$_->[1] $_->[0]" } pairs @counts);
}

# Prints that file's totals as a table in Markdown.
sub print_totals {
    my ($file) = @_;
    my @lines  = map { [ split /\t/ ] } split /\n/, read_file($file);
    my @units  = uniq map { $_->[1] } @lines;
    my %sums;
    for my $line (@lines) {
        $sums{$_}{ $line->[1] } += $line->[2] for $line->[0], 'all';
    }
    my @rows = ([ q{}, @units ], [ ('---') x (@units + 1) ]);
    for my $group ((sort { $a cmp $b } uniq map { $_->[0] } @lines), 'all') {
        push @rows,
          [
            $group,
            map { sprintf('%.0f', $_ // 0) =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr }
              @{ $sums{$group} }{@units}
          ];
    }
    print "\n", map { '| ' . join(' | ', @{$_}) . " |\n" } @rows;
    return;
}

1;
