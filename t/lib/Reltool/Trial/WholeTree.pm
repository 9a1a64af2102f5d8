package Reltool::Trial::WholeTree;

# A Reltool::Tree in which any directory and symbolic link can come and go. In a state, a directory's
# name ends with a slash and its content is empty, and a link's content is what link_to() makes.

use strict;
use warnings;

use Carp qw(croak);
use parent 'Reltool::Tree';
use Reltool::System qw(give_away make_dir read_file write_file);
use Reltool::Tree   qw(link_to link_text);
use Time::HiRes     ();

my $UNTOUCHED = 1;

sub new {
    my ($class, $root) = @_;
    my $self = bless { root => $root, first => {}, marks => {} }, $class;
    $self->{first} = $self->state;
    $self->_note_untouched($_) for keys %{ $self->{first} };
    return $self;
}

# A copy gets the times of its original, and may get its inode, but not the time of its last change.
sub _stamp {
    my ($path) = @_;
    return pack 'J F F', (Time::HiRes::lstat($path))[ 1, 9, 10 ];
}

sub _note_untouched {
    my ($self, $name) = @_;
    my $path = "$self->{root}/$name";
    return if -l $path || -d _;
    utime $UNTOUCHED, $UNTOUCHED, $path or croak "utime $path: $!";
    $self->{marks}{$name} = _stamp($path);
    return;
}

sub state {    ## no critic (ProhibitBuiltinHomonyms)
    my ($self, $pattern) = @_;
    my %now         = map { $_ => undef } keys %{ $self->{first} };
    my @directories = (q{});
    while (defined(my $directory = pop @directories)) {
        opendir my $handle, "$self->{root}/$directory" or croak "opendir $directory: $!";
        for my $name (map { "$directory$_" } grep { !/^[.]/ } readdir $handle) {
            my $path = "$self->{root}/$name";
            if    (_stamp($path) eq ($self->{marks}{$name} // q{})) { delete $now{$name} }
            elsif (-l $path) { $now{$name} = link_to(readlink $path) }
            elsif (-d _)     { $now{"$name/"} = q{}; push @directories, "$name/" }
            else             { $now{$name} = read_file($path) }
        }
    }
    delete @now{ grep { $pattern && !/$pattern/ } keys %now };
    return $self->differences(\%now);
}

sub _make {
    my ($path, $content) = @_;
    return make_dir($path =~ s{/\z}{}r) if $path =~ m{/\z};
    my $text = link_text($content) // return write_file($path, $content);
    symlink $text, $path or croak "symlink $path: $!";
    return give_away($path);
}

sub restore {
    my ($self, $state) = @_;
    $state //= {};
    my $now    = $self->state;
    my %either = (%{$now}, %{$state});
    my %wanted;
    for my $name (reverse sort keys %either) {
        my ($old, $new) = map { exists $_->{$name} ? $_->{$name} : $self->{first}{$name} } $now,
          $state;
        next if defined $old && defined $new && $old eq $new;
        $wanted{$name} = $new if defined $new;
        next                  if !defined $old;
        my $path = "$self->{root}/$name";
        ($name =~ m{/\z} ? rmdir $path : unlink $path) or croak "remove $path: $!";
    }
    for my $name (sort keys %wanted) {
        _make("$self->{root}/$name", $wanted{$name});
        $self->_note_untouched($name) if !exists $state->{$name};
    }
    return $self;
}

1;
