package Reltool::Child;

# A child process and the pipes to it. It is started without a fork, through t/probe/launch.c.
# Tests get one from spawn() in Reltool::System, and may read {pid}, {stdout} and {stderr}.

use strict;
use warnings;

use Carp            qw(croak);
use Errno           qw(EAGAIN EINTR);
use File::Spec;
use IO::Handle;
use List::Util      qw(first max);
use POSIX           ();
use Proc::FastSpawn ();
use Time::HiRes     qw(sleep time);

sub program_path {
    my ($name) = @_;
    return $name if $name =~ m{/};
    return (first { -f && -x } map { "$_/$name" } File::Spec->path) // croak "found no command $name";
}

sub _pipe {
    pipe my $reader, my $writer or croak "pipe: $!";
    return ($reader, $writer);
}

# Returns the PID once the command runs, with these three handles as its standard ones. The settings
# are launcher, env (all of it), cwd, and owner (a UID and a GID, or none).
sub launch {
    my ($command, $settings, @standard) = @_;
    my ($program, @arguments) = @{$command};
    my %env     = %{ $settings->{env} };
    my $preload = delete $env{LD_PRELOAD};
    my $path    = program_path($program);
    my ($failure, $report) = _pipe();
    my @descriptors = map { fileno $_ } @standard, $report;
    Proc::FastSpawn::fd_inherit($_) for @descriptors;
    my $pid = Proc::FastSpawn::spawn(
        $settings->{launcher},
        [ 'launch', @descriptors, @{ $settings->{owner} // [ q{}, q{} ] }, $settings->{cwd}, $preload // q{}, $path, @arguments ],
        [ map { "$_=$env{$_}" } keys %env ]
    ) // croak "spawn $program: $!";
    Proc::FastSpawn::fd_inherit($_, 0) for @descriptors;
    close $report or croak "close: $!";
    my $reason = readline $failure // return $pid;
    waitpid $pid, 0;
    croak "could not run $program: $reason";
}

# Not a pipe, which a command that fails at once would close before it is written to.
sub _input_file {
    my ($text) = @_;
    open my $file, '+>', undef or croak "temporary file: $!";
    print {$file} $text or croak "temporary file: $!";
    seek $file, 0, 0 or croak "temporary file: $!";
    return $file;
}

# Further settings: timeout (seconds), and stdin (a string, or a reference to one that is fed as it grows).
sub new {
    my ($class, $command, $settings) = @_;
    my $self = bless { command => "@{$command}", stdout => q{}, stderr => q{}, timeout => $settings->{timeout} }, $class;
    my ($stdin, $stdout, $stderr);
    if (ref $settings->{stdin}) {
        ($stdin, $self->{feed}) = _pipe();
        $self->{feed}->blocking(0);
        $self->{input} = $settings->{stdin};
    }
    ($self->{pipes}{stdout}, $stdout) = _pipe();
    ($self->{pipes}{stderr}, $stderr) = _pipe();
    $self->{pid} = launch($command, $settings, $stdin // _input_file($settings->{stdin} // q{}), $stdout, $stderr);
    return $self->restart_timer;
}

sub restart_timer {
    my ($self) = @_;
    $self->{deadline} = time + $self->{timeout};
    return $self;
}

sub _time_left {
    my ($self) = @_;
    return max(0, $self->{deadline} - time) || croak "timed out: $self->{command}";
}

# Whether it can still print something.
sub is_open { my ($self) = @_; return scalar %{ $self->{pipes} } }

sub _has_input { my ($self) = @_; return $self->{feed} && length ${ $self->{input} } }

# What it will never read is dropped.
sub _feed {
    my ($self) = @_;
    local $SIG{PIPE} = 'IGNORE';
    my $written = syswrite $self->{feed}, ${ $self->{input} };
    substr ${ $self->{input} }, 0, $written // ($! == EAGAIN ? 0 : length ${ $self->{input} }), q{};
    return;
}

# Moves some bytes. It waits for the first for so many seconds, by default until the timeout.
sub pump {
    my ($self, $seconds) = @_;
    my ($readable, $writable) = (q{}, q{});
    vec($readable, fileno $_,            1) = 1 for values %{ $self->{pipes} };
    vec($writable, fileno $self->{feed}, 1) = 1 if $self->_has_input;
    my $ready = select $readable, $writable, undef, $seconds // $self->_time_left;
    croak "select: $!" if $ready < 0 && $! != EINTR;
    return             if $ready <= 0;

    $self->_feed if $self->_has_input;
    for my $name (grep { vec $readable, fileno $self->{pipes}{$_}, 1 } keys %{ $self->{pipes} }) {
        my $got = sysread $self->{pipes}{$name}, my $bytes, 65_536;
        croak "read from $self->{command}: $!" if !defined $got;
        $self->{$name} .= $bytes;
        delete $self->{pipes}{$name} if !$got;
    }
    return;
}

# Waits for its end, and returns the status as $? has it.
sub finish {
    my ($self) = @_;
    $self->pump while $self->_has_input;
    delete $self->{feed};
    $self->pump while $self->is_open;

    local $? = 0;
    my $pause = 0.0001;
    while (!defined $self->{status}) {
        if (waitpid $self->{pid}, POSIX::WNOHANG()) { $self->{status} = $? }
        elsif ($self->_time_left) { sleep($pause *= 1.25) }
    }
    return $self->{status};
}

1;
