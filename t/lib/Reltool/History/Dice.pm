package Reltool::History::Dice;

# Random choices that depend on the seed alone, whoever else calls rand().

use strict;
use warnings;

use Digest::MD5 qw(md5);
use List::Util  qw(pairs pairvalues sum0);

sub new {
    my ($class, $seed) = @_;
    return bless { seed => $seed, throws => 0 }, $class;
}

sub below {
    my ($self, $limit) = @_;
    return unpack('N', md5("$self->{seed} " . $self->{throws}++)) % $limit;
}

sub between { my ($self, $low, $high) = @_; return $low + $self->below($high - $low + 1) }
sub one_in  { my ($self, $odds)    = @_; return $self->below($odds) == 0 }
sub pick    { my ($self, @choices) = @_; return $choices[ $self->below(scalar @choices) ] }

# weighted(CHOICE => WEIGHT, ...)
sub weighted {
    my ($self, @table) = @_;
    my $throw = $self->below(sum0 pairvalues @table);
    my ($chosen) = grep { ($throw -= $_->[1]) < 0 } pairs @table;
    return $chosen->[0];
}

1;
