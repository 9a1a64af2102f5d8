package Reltool::PowerCut;

# Rebuilds, from what t/preload/record.c logged, the states that a disk could hold after a power cut.
#
# The model promises no more than POSIX does. A file's bytes and size are durable once that file is
# synced, and a name once its directory is. Until then each change may be lost without regard to the
# others, and a write may lose any of its sectors, or its effect on the size. Only the write of one
# sector, and a rename, are atomic.

use strict;
use warnings;

use Carp            qw(croak);
use Exporter        qw(import);
use File::Basename  qw(dirname);
use List::Util      qw(min);
use Reltool::System qw(scratch_dir read_file write_file);
use Reltool::Trial  qw(preload);

our @EXPORT_OK = qw(recorded state_after_cut);

my $SECTOR = 512;
my $log;

# Calls the code with the options under which a run is recorded. Returns the run's result, with
# {events}: a list of {kind, path, new_path, offset, length, data}, by paths relative to $root.
sub recorded {
    my ($root, $code) = @_;
    $log //= scratch_dir('record') . '/log';
    write_file($log, q{});
    my $result =
      $code->({ env => { preload('record'), RECORD_LOG => $log } });
    my $text = read_file($log);
    $result->{events} = [];
    while ($text =~ /\G(\w+)\t(\d+)\t(\d+)\t([^\t]*)\t([^\n]*)\n/gc) {
        my %event = (kind => $1, offset => $2, length => $3, path => $4, new_path => $5);
        s{^\Q$root\E/}{} or $_ eq q{} or croak "$_ is outside $root" for @event{qw(path new_path)};
        if ($event{kind} eq 'write') {
            $event{data} = substr $text, pos $text, $event{length};
            pos $text += $event{length};
        }
        push @{ $result->{events} }, \%event;
    }
    croak 'the record is malformed' if (pos $text // 0) != length $text;
    return $result;
}

# Gives each event the file that its path stood for at the time, and says whether it was synced.
sub _resolve {
    my ($events) = @_;
    my (%file_at, %unsynced, @changes);
    for my $event (@{$events}) {
        my ($kind, $path) = @{$event}{qw(kind path)};
        $file_at{$path} = 'new:' . @changes if $kind eq 'create';
        my $file = $file_at{$path} //= $path;
        if ($kind eq 'sync') {
            $_->{synced} = 1 for @{ delete $unsynced{$file} // [] };
            next;
        }
        $file_at{ $event->{new_path} } = $file if $kind eq 'rename';
        push @changes, { %{$event}, file => $file };
        my $awaits =
          $kind =~ /^(?:create|rename|unlink)$/ ? dirname($event->{new_path} || $path) : $file;
        push @{ $unsynced{$awaits} }, $changes[-1];
    }
    return @changes;
}

sub _grow {
    my ($content, $size) = @_;
    ${$content} .= "\0" x ($size - length ${$content}) if $size > length ${$content};
    return;
}

sub _write {
    my ($content, $change, $keeps) = @_;
    my $end = $change->{offset} + $change->{length};
    _grow($content, $end) if !$keeps || $keeps->();
    $end = min($end, length ${$content});
    my $at = $change->{offset};
    while ($at < $end) {
        my $length = $keeps ? min($end - $at, $SECTOR - $at % $SECTOR) : $end - $at;
        substr ${$content}, $at, $length, substr $change->{data}, $at - $change->{offset}, $length
          if !$keeps || $keeps->();
        $at += $length;
    }
    return;
}

sub _apply {
    my ($disk, $change, $keeps) = @_;
    my ($kind, $path,   $file)  = @{$change}{qw(kind path file)};
    my $content = \$disk->{files}{$file};
    return _write($content, $change, $keeps)                      if $kind eq 'write';
    return _grow($content, $change->{offset} + $change->{length}) if $kind eq 'allocate';
    if ($kind eq 'truncate') {
        _grow($content, $change->{offset});
        ${$content} = substr ${$content}, 0, $change->{offset};
        return;
    }
    $disk->{names}{$path} = $kind eq 'create' ? $file : undef;
    $disk->{names}{ $change->{new_path} } = $file if $kind eq 'rename';
    return;
}

# Each kind of cut makes a function that decides the fate of an unsynced change: 0 if it is lost, 1
# if it is kept, or a function that says for each of its sectors whether that is kept.
my %FATE = (
    kept => sub {
        sub { 1 }
    },
    lost => sub {
        sub { 0 }
    },
    reordered => sub {
        sub { int rand 2 }
    },
    newest => sub {
        my ($newest) = @_;
        sub { $_[0] == $newest }
    },
    torn => sub {
        sub {
            my $share = rand;
            $_[0]{kind} eq 'write' ? sub { rand() < $share } : int rand 2;
        }
    },
    by_file => sub {
        my %kept;
        sub { $kept{ $_[0]{path} } //= int rand 2 }
    },
);

# The state of a Reltool::Tree after these events and a cut of that kind. They began in the state
# $start, which was all on disk.
sub state_after_cut {
    my ($tree, $start, $events, $kind) = @_;
    my @changes = _resolve($events);
    my $fate    = $FATE{$kind}->($changes[-1]);
    my %disk;
    for my $path (grep { $_ ne q{} } map { @{$_}{qw(path new_path)} } @changes) {
        $disk{files}{$path} = exists $start->{$path}      ? $start->{$path} : $tree->first->{$path};
        $disk{names}{$path} = defined $disk{files}{$path} ? $path           : undef;
    }
    $disk{files}{ $_->{file} } //= q{} for @changes;
    for my $change (@changes) {
        my $kept = $change->{synced} || $fate->($change);
        _apply(\%disk, $change, ref $kept ? $kept : undef) if $kept;
    }
    my $names = $disk{names} // {};
    return $tree->differences(
        { %{$start}, map { $_ => $names->{$_} && $disk{files}{ $names->{$_} } } keys %{$names} });
}

1;
