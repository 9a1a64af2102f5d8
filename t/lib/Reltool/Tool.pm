package Reltool::Tool;

# Runs the pg_reltool under test: RELTOOL_BINARY, or else the one at the top of the checkout.

use strict;
use warnings;

use Carp            qw(croak);
use Exporter        qw(import);
use File::Basename  qw(basename);
use JSON::PP        ();
use POSIX           ();
use Reltool::System qw(checkout stage spawn finish);
use Test::More      ();

our @EXPORT_OK = qw(tool_path reltool start_reltool finish_reltool exits relation_in);

my $SANITIZER_EXIT = 99;
my %CRASH_SIGNAL   = map { $_ => 1 } POSIX::SIGSEGV, POSIX::SIGABRT, POSIX::SIGBUS, POSIX::SIGFPE,
  POSIX::SIGILL;

sub tool_path {
    my $binary = $ENV{RELTOOL_BINARY} || checkout() . '/pg_reltool';
    croak "$binary is not built" if !-x $binary;
    return stage($binary);
}

# Like reltool(), but returns at once with a handle that has {pid}, for finish_reltool().
sub start_reltool {
    my @arguments = @_;
    my %options   = ref $arguments[-1] eq 'HASH' ? %{ pop @arguments } : ();
    my %env       = (
        ASAN_OPTIONS  => "exitcode=$SANITIZER_EXIT:verify_asan_link_order=0",
        UBSAN_OPTIONS => "exitcode=$SANITIZER_EXIT:print_stacktrace=1",
        TSAN_OPTIONS  => "exitcode=$SANITIZER_EXIT",
        %{ $options{env} // {} },
    );

    # Faults are for the tool alone, not for a wrapper or for a server that it starts.
    $options{shim} &&= { program => basename(tool_path()), %{ $options{shim} } };
    my $child =
      spawn([ @{ $options{wrapper} // [] }, tool_path(), @arguments ], %options, env => \%env);
    $child->{wants_json} = "@arguments" =~ /--format[= ]json/;
    return $child;
}

# A crash, a sanitizer's report or malformed JSON fails the test, whatever the caller expects.
sub finish_reltool {
    my ($child) = @_;
    my $result = finish($child);
    if ($result->{exit} == $SANITIZER_EXIT || $CRASH_SIGNAL{ $result->{signal} }) {
        Test::More::fail("crashed: $result->{command}");
        Test::More::diag($result->{stderr});
    }
    elsif ($child->{wants_json} && length $result->{stdout} && !$result->{signal}) {
        $result->{json} = eval { JSON::PP::decode_json($result->{stdout}) }
          or Test::More::fail("malformed JSON from $result->{command}: $@");
    }
    return $result;
}

# reltool(ARGUMENT..., {OPTIONS}) returns {exit, signal, stdout, stderr}, and {json} under
# --format=json. The options are those of spawn(), and wrapper: words to put before the binary.
sub reltool {
    my @arguments = @_;
    return finish_reltool(start_reltool(@arguments));
}

# A test of the exit status that shows the output when it fails.
sub exits {
    my ($result, $status, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return 1 if Test::More::is($result->{exit}, $status, $name // "exits with $status");
    Test::More::diag("$result->{command}\n$result->{stderr}", substr $result->{stdout}, 0, 4000);
    return 0;
}

# The entry with that name in a JSON report's "relations", or in another of its lists.
sub relation_in {
    my ($result, $name, $list) = @_;
    my ($entry) =
      grep { ($_->{name} // q{}) eq $name } @{ $result->{json}{ $list // 'relations' } };
    return $entry;
}

1;
