# Many relations in one cluster, with 256 open files: the work is right, and its time is linear.
# It runs at a quarter of the given number and at the whole, and prints the times of both.

use strict;
use warnings;

use List::Util qw(sum);
use Reltool::Test;
use Test::More;
use Time::HiRes qw(time);

my $RELATIONS = shift // 100_000;

# Quadratic work would take four times as long for each relation.
my $MOST_GROWTH = 2;
my @LIMITED     = ('sh', '-c', 'ulimit -n 256 && exec "$@"', 'sh');

# Each is a table with an index, a live row and a dead one.
sub add_tables {
    my ($cluster, $first, $end) = @_;
    $cluster->start->psql(<<~"SQL");
        DO \$\$ BEGIN
            FOR n IN $first .. $end - 1 LOOP
                EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY);
                    INSERT INTO t%1\$s VALUES (1), (2); DELETE FROM t%1\$s WHERE id = 1', n);
                IF n % 200 = 0 THEN COMMIT; END IF;
            END LOOP;
        END \$\$
        SQL
    return $cluster->stop;
}

# Returns the result, and the processor time: unlike the clock's, it does not depend on the disk.
sub timed {
    my ($cluster, @arguments) = @_;
    my ($started, $used)      = (time, sum((times)[ 2, 3 ]));
    my $result =
      $cluster->reltool(@arguments, '--format=csv', { wrapper => \@LIMITED, timeout => 3600 });
    $used = sum((times)[ 2, 3 ]) - $used;
    exits($result, 0, "@arguments");
    note(sprintf '%s: %.2f s, %.2f s of processor time', "@arguments", time - $started, $used);
    return ($result, $used);
}

sub measure {
    my ($cluster, $tables) = @_;
    my %seconds;
    note(2 * $tables . ' relations');
    for my $command (qw(inspect truncate vacuum)) {
        (my $result, $seconds{$command}) = timed($cluster, $command);
        next if $command ne 'vacuum';
        my ($header, @rows) = map { [ split /,/ ] } split /\r?\n/, $result->{stdout};
        my %column = map { $header->[$_] => $_ } 0 .. $#{$header};
        my @cleaned =
          grep {
            $_->[ $column{name} ] =~ /^t\d+(?:_pkey)?$/ && $_->[ $column{tuples_removed} ] == 1
          } @rows;
        is(scalar @cleaned, 2 * $tables, 'every table and index lost its dead row');
    }
    return \%seconds;
}

my $tables  = int($RELATIONS / 2);
my $quarter = int($tables / 4);
my $cluster = add_tables(Reltool::Cluster->new, 0, $quarter);
my $copy    = $cluster->copy;
my $small   = measure($copy, $quarter);
$copy->destroy;

add_tables($cluster, $quarter, $tables);
my @sample = map { 't' . int($_ * ($tables - 1) / 20) } 0 .. 20;
my $before = snapshot($cluster->start, tables => \@sample);
my $large  = measure($cluster->stop, $tables);
judge_ok($cluster, $before, 'a sample of the tables', tables => \@sample, in_place => 1);

# The tenth of a second covers the coarseness of the clock.
cmp_ok($large->{$_}, '<=', 4 * $MOST_GROWTH * $small->{$_} + 0.1, "$_ takes linear time")
  for sort keys %{$small};

done_testing();
