package Reltool::Shim;

# Steers t/shim. Whatever starts a program takes its settings as the option shim:
#
#   calls      the kinds that are counted and logged; by default write, sync, truncate, allocate,
#              rename and unlink. Also: open (for writing), close (after writing), mkdir, symlink,
#              read, look (an open for reading), stat, list (each entry of a directory), probe
#              (access, realpath and statx), and hint (a sync_file_range that does not wait)
#   path       count only calls on paths that match this extended regular expression
#   kill_at    SIGKILL just before the nth call
#   tear_at    the same, but a write gets the first half of its sectors through
#   fail_at    the nth call fails with errno (a name; EIO by default); with persist, all later too
#   short_at   the nth read or write transfers half; with persist, all later too
#   signal_at  sends signal (a name; INT by default) just before the nth call
#   quota      {DIRECTORY => BYTES}: each tree is a file system of that size. See tree_bytes()
#   hide_quota statvfs and statfs tell of the real file system, so space runs out unannounced
#   most_free  [BYTES, DIRECTORY...]: they report that much free in just these, and nothing fails
#   sleep_at   the nth call first sleeps for "seconds", as on a slow network file system
#   only_hits  log no other calls than those that are tampered with
#   places     give each call a {place}, which is equal for calls with the same chain of callers
#   steady     a Unix time at which the date stands; the PID and random bytes are fixed too
#   record     a file to which every change and sync is appended, for Reltool::PowerCut
#   stop_after_child  while it records, the program stops itself whenever a child has ended
#   program    the name of the only program to tamper with; the quota holds for all
#   no_sync    syncs are counted but not done, which is faster
#   fs_type    what statfs reports: btrfs, zfs, nfs, xfs, ext4 or a number
#   io_size    what it reports as f_bsize, while the counts stay in f_frsize, as on virtiofs
#
# A command's result then has {calls}, a list of {kind, path, offset, length, hit}, and {hit}, the
# first call that was tampered with.

use strict;
use warnings;

use Carp qw(croak);
use Config;
use Cwd        qw(abs_path);
use Errno      ();
use Exporter   qw(import);
use File::Find qw(find);
use List::Util qw(first);

our @EXPORT_OK = qw(shim_environment shim_calls tree_bytes);

my $QUOTA_BLOCK = 4096;
my @CHANGES     = qw(write sync truncate allocate rename unlink);
my @ACTIONS     = qw(kill tear fail short signal sleep);
my %KNOWN_KIND  = map { $_ => 1 } @CHANGES, qw(open close mkdir symlink read look stat list probe hint);
my %KNOWN_KEY =
  map { $_ => 1 } qw(calls path errno persist signal quota hide_quota no_sync fs_type program),
  qw(io_size most_free only_hits places steady record stop_after_child seconds),
  map { "${_}_at" } @ACTIONS;
my %FS_TYPE =
  (btrfs => 0x9123_683E, zfs => 0x2FC1_2FC1, nfs => 0x6969, xfs => 0x5846_5342, ext4 => 0xEF53);

sub _signal_number {
    my ($name) = @_;
    my @names  = split q{ }, $Config{sig_name};
    return (first { $names[$_] eq $name } 0 .. $#names) // croak "unknown signal $name";
}

# The variables for these settings. Calls are logged to $log, if that is given.
sub shim_environment {
    my ($settings, $log) = @_;
    my @kinds = @{ $settings->{calls} // \@CHANGES };
    $KNOWN_KEY{$_}  or croak "unknown shim setting $_" for keys %{$settings};
    $KNOWN_KIND{$_} or croak "unknown kind of call $_" for @kinds;

    my $action = first { defined $settings->{"${_}_at"} } @ACTIONS;
    my $errno = Errno->can($settings->{errno} // 'EIO') or croak "unknown errno $settings->{errno}";
    my ($quota, $most_free, $type) = @{$settings}{qw(quota most_free fs_type)};
    return (
        SHIM_CALLS      => join(q{,}, @kinds),
        SHIM_PATH       => $settings->{path},
        SHIM_PROGRAM    => $settings->{program},
        SHIM_PERSIST    => $settings->{persist},
        SHIM_NO_SYNC    => $settings->{no_sync}    || undef,
        SHIM_HIDE_QUOTA => $settings->{hide_quota} || undef,
        SHIM_MOST_FREE  => $most_free && join(q{}, map { "$_:" } @{$most_free}),
        SHIM_ONLY_HITS  => $settings->{only_hits},
        SHIM_PLACES     => $settings->{places},
        SHIM_STEADY     => $settings->{steady},
        SHIM_RECORD     => $settings->{record},
        SHIM_LOG        => $log,
        SHIM_ACTION     => $action,
        SHIM_AT         => $action && $settings->{"${action}_at"},
        SHIM_NUMBER     => $settings->{signal_at}
        ? _signal_number($settings->{signal} // 'INT')
        : $errno->(),

        SHIM_STOP_AFTER_CHILD => $settings->{stop_after_child},
        SHIM_SECONDS          => $settings->{seconds},

        SHIM_IO_SIZE => $settings->{io_size},
        SHIM_FS_TYPE => $type && ($FS_TYPE{$type} // $type),
        SHIM_QUOTA   => $quota
          && join(q{:}, map { "$quota->{$_}=" . abs_path($_) } sort keys %{$quota}),
    );
}

# Parses the text of a log.
sub shim_calls {
    my ($text) = @_;
    my @calls;
    for my $line (split /\n/, $text) {
        my %call;
        @call{qw(kind hit offset length place path)} = split /\t/, $line, 6;
        push @calls, \%call;
    }
    return @calls;
}

# What a tree takes of its quota: with exactly this much, the disk is full.
sub tree_bytes {
    my ($directory) = @_;
    my $blocks = 0;
    my $add =
      sub { $blocks += int(((-s _ || 0) + $QUOTA_BLOCK - 1) / $QUOTA_BLOCK) if !-l && -f _ };
    find({ wanted => $add, no_chdir => 1 }, abs_path($directory));
    return $blocks * $QUOTA_BLOCK;
}

1;
