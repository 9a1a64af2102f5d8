package Reltool::History::Sessions;

# Several sessions, interleaved by the dice one statement at a time. A statement that would wait
# for a lock fails instead, so nothing depends on timing.

use strict;
use warnings;

use Carp            qw(croak);
use List::Util      qw(any);
use Reltool::System qw(append_file);

# The errors that belong to the game; any other is a fault. In order: a lock that is taken, a
# serialization failure, a duplicate key, DDL that does not suit the table (five), and a
# dependent view.
my %EXPECTED = map { $_ => 1 } qw(00000 55P03 40001 23505 0A000 42809 22023 25001 42P16 2BP01);

sub new {
    my ($class, %parts) = @_;
    return bless { %parts, sessions => [], prepared => [], names => 0 }, $class;
}

sub _session {
    my ($self, $number) = @_;
    return $self->{sessions}[$number] //= do {
        my $psql = $self->{cluster}->session;
        $psql->query(q{SET lock_timeout = '1ms'; SET client_min_messages = error});
        +{ number => $number, psql => $psql };
    };
}

# Returns whether it worked. The statements travel as one query, so they fail together.
sub _run {
    my ($self, $session, $sql) = @_;
    my ($output, $messages) =
      $session->{psql}->try_query(($sql =~ s/;/\\;/gr) . ";\n\\echo :SQLSTATE");
    my ($state) = $output =~ /(\w{5})\z/;
    append_file($self->{transcript}, "$sql; -- session $session->{number}: $state\n");
    croak "${messages}in: $sql" if !$EXPECTED{$state};
    return $state eq '00000';
}

sub _end {
    my ($self, $session, $verb) = @_;
    my $name = 'p' . ++$self->{names};
    $verb = 'COMMIT' if $verb eq 'PREPARE' && @{ $self->{prepared} } >= 3;
    my $worked = $self->_run($session, $verb eq 'PREPARE' ? "PREPARE TRANSACTION '$name'" : $verb);
    push @{ $self->{prepared} }, $name if $worked && $verb eq 'PREPARE';
    return delete $session->{depth};
}

sub _work {
    my ($self, $session) = @_;
    return if $self->_run($session, $self->{schema}->work) || !$session->{depth};
    return $self->_end($session, 'ROLLBACK') if $session->{depth} == 1;
    return $self->_run($session, 'ROLLBACK TO s');
}

sub _savepoint {
    my ($self, $session) = @_;
    my $verb =
      $self->{dice}->pick('SAVEPOINT', $session->{depth} > 1 ? ('RELEASE', 'ROLLBACK TO') : ());
    $session->{depth} += { SAVEPOINT => 1, RELEASE => -1 }->{$verb} // 0;
    return $self->_run($session, "$verb s");
}

sub _begin {
    my ($self, $session) = @_;
    my $level =
      $self->{dice}->weighted('READ COMMITTED' => 4, 'REPEATABLE READ' => 1, SERIALIZABLE => 1);
    $session->{depth} = 1;
    $self->_run($session, "BEGIN ISOLATION LEVEL $level");
    return $self->_work($session);
}

sub _end_prepared {
    my ($self, $session) = @_;
    my $count = @{ $self->{prepared} } or return;
    my $name  = splice @{ $self->{prepared} }, $self->{dice}->below($count), 1;
    return $self->_run($session, $self->{dice}->pick(qw(COMMIT ROLLBACK)) . " PREPARED '$name'");
}

# Early releases of 12 build an index CONCURRENTLY without the rows of a prepared transaction.
sub _maintain {
    my ($self, $session) = @_;
    my $sql = $self->{schema}->maintenance($self->_is_quiet);
    return if $sql =~ /CONCURRENTLY/ && @{ $self->{prepared} } && $self->{cluster}->major == 12;
    return $self->_run($session, $sql);
}

sub _is_quiet {
    my ($self) = @_;
    return !@{ $self->{prepared} } && !any { $_ && $_->{depth} } @{ $self->{sessions} };
}

sub _step {
    my ($self)  = @_;
    my $dice    = $self->{dice};
    my $session = $self->_session($dice->below(4));
    my @choices =
      $session->{depth}
      ? (
        sub { $self->_work($session) }            => 10,
        sub { $self->_savepoint($session) }       => 4,
        sub { $self->_end($session, 'COMMIT') }   => 4,
        sub { $self->_end($session, 'ROLLBACK') } => 1,
        sub { $self->_end($session, 'PREPARE') }  => 1,
      )
      : (
        sub { $self->_work($session) }         => 6,
        sub { $self->_begin($session) }        => 8,
        sub { $self->_end_prepared($session) } => 2,
        sub { $self->_maintain($session) }     => 2,
      );
    return $dice->weighted(@choices)->();
}

sub play {
    my ($self, $steps) = @_;
    $self->_step for 1 .. $steps;
    return;
}

# Ends most of what is open and, unless told to keep them, the prepared transactions.
sub wind_down {
    my ($self, $keep_prepared) = @_;
    for my $session (grep { $_ && $_->{depth} } @{ $self->{sessions} }) {
        $self->_end($session, $self->{dice}->pick(qw(COMMIT PREPARE))) if !$self->{dice}->one_in(4);
    }
    $self->_end_prepared($self->_session(4)) while !$keep_prepared && @{ $self->{prepared} };
    return;
}

# Call once the server is down: open transactions have ended with it.
sub disconnect {
    my ($self) = @_;
    $_->{psql}->quit for grep { $_ } splice @{ $self->{sessions} };
    return;
}

1;
