package Reltool::Server;

# The PostgreSQL installations on this machine, one for each major version.

use strict;
use warnings;

use Carp       qw(croak);
use Exporter   qw(import);
use List::Util qw(all uniq);

our @EXPORT_OK = qw(installed_servers all_servers older_servers default_server server_version server_with);

my ($OLDEST, $NEWEST) = (12, 18);
my $installed;

sub _output {
    my @command = @_;
    open my $pipe, q{-|}, @command or return;
    my $line = <$pipe> // q{};
    close $pipe or return;
    chomp $line;
    return $line;
}

sub _candidates {
    my @named = grep { length } split /[:\s]+/, $ENV{PG_BINDIRS} // q{};
    -x "$_/postgres" or croak "PG_BINDIRS names $_, which holds no server" for @named;
    my @on_path = grep { -x } map { "$_/pg_config" } split /:/, $ENV{PATH};
    return (
        @named,
        glob('/usr/lib/postgresql/*/bin'),
        glob('/usr/pgsql-*/bin'),
        @on_path ? _output($on_path[0], '--bindir') : ()
    );
}

# Every supported server, oldest first. Of two with one major version, the first found counts.
sub installed_servers {
    if (!$installed) {
        my %by_major;
        for my $bindir (grep { -x "$_/postgres" && -x "$_/initdb" } _candidates()) {
            my ($major) = (_output("$bindir/postgres", '-V') // q{}) =~ /\(PostgreSQL\) (\d+)/;
            next if !$major || $major < $OLDEST || $major > $NEWEST;
            $by_major{$major} //= bless { major => $major, bindir => $bindir }, __PACKAGE__;
        }
        $installed = [ @by_major{ sort { $a <=> $b } keys %by_major } ];
    }
    return @{$installed};
}

# The server with that major version, or undef.
sub server_version {
    my ($major)  = @_;
    my ($server) = grep { $_->major == $major } installed_servers();
    return $server;
}

# The one that PG_VERSION names, or else the newest.
sub default_server {
    return server_version($ENV{PG_VERSION}) // croak "found no PostgreSQL $ENV{PG_VERSION}"
      if $ENV{PG_VERSION};
    return (installed_servers())[-1] // croak 'found no PostgreSQL server: set PG_BINDIRS';
}

# The servers for a test that loops over versions: all, unless PG_VERSION picks one.
sub all_servers {
    my $default = default_server();
    return $ENV{PG_VERSION} ? ($default) : installed_servers();
}

# The oldest server and the middle one, such as 12 and 15, on which "make check" repeats some tests.
# The default one is never among them, so there are none if PG_VERSION is set.
sub older_servers {
    my @servers = all_servers();
    return grep { $_ != default_server() } uniq @servers[ 0, $#servers / 2 ];
}

# A server that has all these extensions, the default one if it will do; or undef.
sub server_with {
    my @extensions = @_;
    my ($server) =
      grep { $_->has_extension(@extensions) } default_server(), reverse installed_servers();
    return $server;
}

# Says which servers the tests will use.
sub announce {
    my $default = default_server();
    my %repeats = map { $_->major => ', and those of compact, GIN, GiST and hash' } older_servers();
    printf "PostgreSQL %d in %s runs %s%s\n", $_->major, $_->bindir,
      $_ == $default ? 'all tests' : 'those that compare versions', $repeats{ $_->major } // q{}
      for all_servers();
    return;
}

sub major  { my ($self) = @_; return $self->{major} }
sub bindir { my ($self) = @_; return $self->{bindir} }
sub bin    { my ($self, $name) = @_; return "$self->{bindir}/$name" }

# An answer of pg_config, such as config('includedir-server').
sub config {
    my ($self, $name) = @_;
    return $self->{config}{$name} //= _output($self->bin('pg_config'), "--$name")
      // croak "pg_config --$name failed in $self->{bindir}";
}

sub has_extension {
    my ($self, @names) = @_;
    return all { -e $self->config('sharedir') . "/extension/$_.control" } @names;
}

# Early releases of 12 have no pg_resetwal -u.
sub can_keep_oldest_xid {
    my ($self) = @_;
    open my $help, '-|', $self->bin('pg_resetwal'), '--help' or croak "pg_resetwal: $!";
    my $can = grep { /--oldest-transaction-id/ } readline $help;
    close $help or croak 'pg_resetwal --help has failed';
    return $can;
}

1;
