package Reltool::Tree;

# Reads and sets the files under a directory in a few milliseconds, for tests that go through
# thousands of states. A state maps each relative path that differs from the first state to its
# content, or to undef if the file is gone. Directories and links are left alone.

use strict;
use warnings;

use Carp            qw(croak);
use Digest::MD5     qw(md5_hex);
use Exporter        qw(import);
use List::Util      ();
use Reltool::System qw(read_file write_file);

our @EXPORT_OK = qw(digest link_to link_text);

my $ZEROS = "\0" x 65_536;

# Every unchanged file bears this modification time, so any write shows.
my $UNTOUCHED = 1;

# A journal is megabytes of zeros that are not worth writing or hashing.
sub _head {
    my ($content) = @_;
    my ($end, $step) = (length $content, length $ZEROS);
    $end -= $step while $end >= $step && substr($content, $end - $step, $step) eq $ZEROS;
    return substr $content, 0, $end;
}

# Most runs leave a file as one of the last few did, and to compare is much faster than to hash.
my $REMEMBERED = 3;
my %recent;

sub _file_digest {
    my ($name, $content) = @_;
    return 'gone' if !defined $content;
    my $recent = $recent{$name} //= [];
    my $known  = List::Util::first { $_->[0] eq $content } @{$recent};
    return $known->[1] if $known;
    unshift @{$recent}, [ $content, md5_hex(length $content, q{ }, _head($content)) ];
    pop @{$recent} if @{$recent} > $REMEMBERED;
    return $recent->[0][1];
}

# Of a state, or of its files that match the pattern.
sub digest {
    my ($state, $pattern) = @_;
    my @names = sort grep { !$pattern || /$pattern/ } keys %{$state};
    return md5_hex(map { ($_, _file_digest($_, $state->{$_})) } @names);
}

# What stands for the content of a symbolic link, in the trees that know of them.
sub link_to   { my ($text)    = @_; return "\0link to $text" }
sub link_text { my ($content) = @_; return ($content // q{}) =~ /\A\0link to (.*)/s ? $1 : undef }

sub new {
    my ($class, $root) = @_;
    my $self = bless { root => $root, first => {}, inodes => {} }, $class;
    $self->{first}     = $self->state;
    $self->{modes}{$_} = (stat "$root/$_")[2] for keys %{ $self->{first} };
    $self->_mark($_) for keys %{ $self->{first} };
    return $self;
}

sub root  { my ($self) = @_; return $self->{root} }
sub first { my ($self) = @_; return $self->{first} }

sub _mark {
    my ($self, $name) = @_;
    my $path = "$self->{root}/$name";
    utime $UNTOUCHED, $UNTOUCHED, $path or croak "utime $path: $!";
    $self->{inodes}{$name} = (stat $path)[1];
    return;
}

# The names of the files that may have been changed, and of those that are gone.
sub _suspects {
    my ($self)      = @_;
    my ($root, $inodes) = @{$self}{qw(root inodes)};
    my @directories = (q{});
    my (@touched, @kept);
    while (defined(my $directory = pop @directories)) {
        opendir my $handle, "$root/$directory" or croak "opendir $directory: $!";
        while (defined(my $entry = readdir $handle)) {
            next if substr($entry, 0, 1) eq q{.};
            my $name = "$directory$entry";
            my ($inode, $time) = (lstat "$root/$name")[ 1, 9 ];
            if (-f _) {
                my $known = $inodes->{$name};
                push @kept,    $name if $known;
                push @touched, $name if !$known || $known != $inode || $time != $UNTOUCHED;
            }
            elsif (-d _) { push @directories, "$name/" }
        }
    }
    return (\@touched, []) if @kept == keys %{$inodes};
    my %gone = %{$inodes};
    delete @gone{@kept};
    return (\@touched, [ keys %gone ]);
}

# With a pattern, of the files that match it.
sub state {    ## no critic (ProhibitBuiltinHomonyms)
    my ($self,    $pattern) = @_;
    my ($touched, $gone)    = map {
        [ grep { !$pattern || /$pattern/ } @{$_} ]
    } $self->_suspects;
    return $self->differences(
        { (map { $_ => undef } @{$gone}), map { $_ => read_file("$self->{root}/$_") } @{$touched} }
    );
}

# Makes a state of any map from paths to contents.
sub differences {
    my ($self, $files) = @_;
    my $first   = $self->{first};
    my $differs = sub {
        defined $files->{$_} && defined $first->{$_}
          ? $files->{$_} ne $first->{$_}
          : defined $files->{$_} || defined $first->{$_};
    };
    return { map { $_ => $files->{$_} } grep { $differs->() } keys %{$files} };
}

# From now on, restored files have no holes for their trailing zeros.
sub keep_dense {
    my ($self) = @_;
    $self->{dense} = 1;
    return $self;
}

# Without a state, goes back to the first.
sub restore {
    my ($self, $state) = @_;
    $state //= {};
    my %due = map { $_ => 1 } keys %{$state}, map { @{$_} } $self->_suspects;
    for my $name (keys %due) {
        my $path    = "$self->{root}/$name";
        my $content = exists $state->{$name} ? $state->{$name} : $self->{first}{$name};

        # Some file systems flush a file that is emptied and written again.
        croak "unlink $path: $!" if -e $path && !unlink $path;
        next                     if !defined $content;
        truncate write_file($path, $self->{dense} ? $content : _head($content)), length $content
          or croak "extend $path: $!";
        chmod $self->{modes}{$name} // oct 600, $path or croak "chmod $path: $!";
        $self->_mark($name) if !exists $state->{$name};
    }
    return $self;
}

1;
