# Progress on pipes and terminals, signals, and the time limit.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use IO::Pty;
use IO::Select;
use POSIX ();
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

# Nobody reads, so the report at the end waits. The cluster must be whole before that.
sub ends_unheard {
    my ($name, $path, $let_go, @command) = @_;
    my $wrapper = [ 'sh', '-c', qq{exec "\$@" >$path 2>&1}, 'sh' ];
    my $before  = read_file($cluster->path('global/pg_control'));
    my $run     = start_reltool(@command, '-P', $cluster->datadir,
        { wrapper => $wrapper, env => { TERM => 'xterm' } });
    wait_until(
        'the run to end',
        sub {
            read_file($cluster->path('global/pg_control')) ne $before
              && $cluster->controldata->{'Database cluster state'} eq 'shut down'
              && $cluster->reltool('status')->{exit} == 0;
        }
    );
    $let_go->();
    return exits(finish_reltool($run), 0, "$command[0] goes on, and lifts its fence, $name");
}

my @rescue = ('rescue', '--no-sync', '--bindir=' . $source->server->bindir);
for my $command (\@vacuum, \@rescue) {
    my $pty = IO::Pty->new;
    give_away($pty->ttyname);
    $cluster->reset_to($source);
    $cluster->start->crash if $command == \@rescue;
    syswrite $pty, "\cS";
    wait_until('the terminal to stop', sub { !IO::Select->new($pty->slave)->can_write(0) });
    ends_unheard('after Ctrl-S', $pty->ttyname, sub { syswrite $pty, "\cQ" }, @{$command});
}

my $fifo = scratch_dir() . '/pipe';
POSIX::mkfifo($fifo, oct 600) or BAIL_OUT("mkfifo: $!");
give_away($fifo);
sysopen my $pipe, $fifo, POSIX::O_RDWR | POSIX::O_NONBLOCK or BAIL_OUT("$fifo: $!");
1 while syswrite $pipe, 'x' x 4096;
$cluster->reset_to($source);
ends_unheard('with a full pipe', $fifo, sub { sysread $pipe, my $unused, 1 << 20 }, @vacuum);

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
wait_until('simulate to begin', sub { $endless->pump(0); $endless->{stderr} =~ /scan/ });
kill 'TERM', $endless->{pid};
like(
    finish_reltool($endless)->{stderr},
    qr/error: interrupted by SIGTERM/,
    'a signal stops simulate'
);

done_testing();
