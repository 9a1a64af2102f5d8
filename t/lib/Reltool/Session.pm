package Reltool::Session;

# A psql that stays connected, to hold a transaction open or to run many small queries fast.

use strict;
use warnings;

use Carp            qw(croak);
use Reltool::System qw(spawn finish);

my $MARK = '-- end of answer --';

sub new {
    my ($class, $command, %options) = @_;
    my $input = q{};
    return bless { input => \$input, child => spawn($command, %options, stdin => \$input) }, $class;
}

# Sends statements without waiting for them, as for one that will block on a lock.
sub submit {
    my ($self, $sql) = @_;
    $self->{child}->restart_timer;
    ${ $self->{input} } .= "$sql\n;\n\\echo $MARK\n";
    $self->{child}->pump while length ${ $self->{input} };
    return;
}

# Waits for what was submitted. Returns its output and its messages.
sub collect {
    my ($self) = @_;
    my $child = $self->{child};
    my $end;
    while (($end = index $child->{stdout}, "$MARK\n") < 0) {
        croak "psql ended: $child->{stderr}" if !$child->is_open;
        $child->pump;
    }
    $child->pump(0);
    my $output = substr $child->{stdout}, 0, $end + length("$MARK\n"), q{};
    $output =~ s/\n?\Q$MARK\E\n\z//;
    return ($output, substr $child->{stderr}, 0, length $child->{stderr}, q{});
}

sub try_query {
    my ($self, $sql) = @_;
    $self->submit($sql);
    return $self->collect;
}

# Returns the output, and dies on an error.
sub query {
    my ($self,   $sql)      = @_;
    my ($output, $messages) = $self->try_query($sql);
    croak "${messages}in: $sql" if $messages =~ /\b(?:ERROR|FATAL|PANIC):/;
    return $output;
}

sub quit {
    my ($self) = @_;
    return if !$self->{child};
    $self->{child}->restart_timer;
    finish(delete $self->{child});
    return;
}

1;
