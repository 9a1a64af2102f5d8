# Progress on pipes and terminals, signals, and the time limit.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/lib";
use IO::Pty;
use Reltool::Test;
use Test::More;

my $source = Reltool::Cluster->new->start;
$source->psql("CREATE TABLE t$_ AS SELECT generate_series(1, 2000) i; DELETE FROM t$_") for 1 .. 4;
$source->stop;
my $cluster = $source->copy;
my @vacuum  = qw(vacuum --no-sync -j1 -s public);

# What a dry run draws on a terminal of 40 columns.
sub on_terminal {
    my ($term, @options) = @_;
    my $pty = IO::Pty->new;
    $pty->slave->set_winsize(24, 40);
    give_away($pty->ttyname);
    my $wrapper = [ 'sh', '-c', 'exec "$@" 2>' . $pty->ttyname, 'sh' ];
    exits(
        $source->reltool(
            @vacuum, '-n', @options, { wrapper => $wrapper, env => { TERM => $term } }
        ),
        0,
        "a run on a $term terminal with (@options)"
    );
    $pty->close_slave;
    my $drawn = q{};
    1 while sysread $pty, $drawn, 4096, length $drawn;
    return $drawn;
}

my $lines = $source->reltool(@vacuum, '-nP')->{stderr};
like(
    $lines,
    qr{^pg_reltool: vacuuming: 100% of \d+ kB, [\d.]+ \w+/s, took }m,
    '-P gives plain lines on a pipe'
);
unlike($lines, qr/[\r\e]/, '... without terminal codes');

my $drawn = on_terminal('xterm');
like(
    $drawn,
    qr/\rvacuuming: 0% of .*\r\e\[K\z/,
    'a terminal gets one line by default, cleared at the end'
);
unlike($drawn, qr/\r[^\r\e]{40}/, '... which never wraps');
like(on_terminal('dumb'), qr/\A[^\e]*vacuuming[^\e]*\z/, 'a dumb terminal gets plain lines');
is(on_terminal('xterm', $_), q{}, "$_ turns it off") for qw(--no-progress -q);

my $closed_pipe = [ $^X, '-e', 'pipe my $r, my $w; close $r; open STDERR, ">&", $w; exec @ARGV' ];
exits($cluster->reltool(@vacuum, '-P', { wrapper => $closed_pipe }),
    0, 'progress into a closed pipe does not kill the run');

sub signalled {
    my ($signal, $disposition) = @_;
    $cluster->reset_to($source);
    my $shim = { calls => ['write'], path => 'pg_control', signal_at => 1, signal => $signal };
    return $cluster->reltool_json(@vacuum,
        { shim => $shim, wrapper => [ $^X, '-e', "\$SIG{$signal} = '$disposition'; exec \@ARGV" ] }
    );
}

for my $signal (qw(INT TERM HUP)) {
    my $result = signalled($signal, 'DEFAULT');
    exits($result, 2, "SIG$signal stops the run early");
    like($result->{json}{error}{message}, qr/interrupted by SIG$signal/, '... and is named');
    exits($cluster->reltool('status'), 0, '... and leaves no fence');
}
my $ignored = signalled('HUP', 'IGNORE');
ok($ignored->{hit} && $ignored->{exit} == 0, 'under nohup, SIGHUP changes nothing');

$cluster->reset_to($source);
my $late = $cluster->reltool(@vacuum, '--time-limit=1us');
exits($late, 2, 'the time limit stops the run early');
like($late->{stderr}, qr/warning: the time limit was reached/, '... and is named');
exits($cluster->reltool(@vacuum, '--time-limit=1h'), 0, 'with time enough, the next run finishes');

my $endless =
  start_reltool(qw(simulate -P --strategy=scan --relations=1 --interleavings=4000000000));
wait_until('simulate to begin', sub { $endless->{harness}->pump_nb; $endless->{stderr} =~ /scan/ });
kill 'TERM', $endless->{pid};
like(
    finish_reltool($endless)->{stderr},
    qr/error: interrupted by SIGTERM/,
    'a signal stops simulate'
);

done_testing();
