# What must not be touched is refused with exit status 1, the cause and a next step, and stays as it is.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use POSIX ();
use Reltool::Test;
use Reltool::Trial;
use Test::More;

my $trial   = Reltool::Trial->new;
my $cluster = $trial->cluster;
my @vacuum  = qw(vacuum -t t);

sub says {
    my ($result, $cause, $step, $name) = @_;
    exits($result, 1, "$name: refused");
    like($result->{stderr}, qr/$cause.*hint: [^\n]*$step/s, "$name: cause and next step");
    return;
}

# Leaves the cluster in its first state.
sub refused {
    my ($cause, $step, $name, @words) = @_;
    my $before = $trial->state;
    says($trial->run(@words ? @words : @vacuum), $cause, $step, $name);
    ok(eq_hash($trial->state, $before), "$name: no byte changed");
    $trial->restore;
    return;
}

sub accepted {
    my ($name, @words) = @_;
    exits($trial->run(@vacuum, @words), 0, $name);
    ok(!-e $cluster->path('postmaster.pid'), 'no PID file is left');
    $trial->restore;
    return;
}

sub edit_pid_file {
    my ($text, %line_for) = @_;
    my @lines = split /\n/, $text, -1;
    @lines[ keys %line_for ] = values %line_for;
    return write_file($cluster->path('postmaster.pid'), join "\n", @lines);
}

my $NO_PID = 2**22 + 1;    # above the kernel's limit
my $pid_text;

subtest 'a running server, by each sign of life alone' => sub {
    $cluster->start;
    $pid_text = read_file($cluster->path('postmaster.pid'));
    my $running = qr/a server is running/;
    says($trial->run($_), qr/$running.*Process \d+/s, 'pg_ctl stop', $_)
      for qw(vacuum truncate resume);
    says($trial->run(@vacuum, '--assume-stopped'), $running, 'pg_ctl stop', 'whatever is assumed');
    is(read_file($cluster->path('postmaster.pid')), $pid_text, 'its PID file is as it was');
    is($cluster->reltool_json('status')->{json}{cluster}{server}, 'running', 'status sees it');

    # The server looks at its PID file once a minute, so it does not notice this.
    edit_pid_file($pid_text, 0 => $NO_PID);
    says($trial->run(@vacuum), qr/$running.*shared memory/s, 'stop', 'unseen PID');
    edit_pid_file($pid_text, 0 => $NO_PID, 6 => q{});
    says($trial->run(@vacuum), qr/$running.*listens on/s, 'stop', 'unseen memory too');
    edit_pid_file($pid_text, 0 => $NO_PID, 4 => q{}, 6 => q{});
    says($trial->run(@vacuum), qr/$running.*works in that directory/s, 'stop', 'no socket either');
    unlink $cluster->path('postmaster.pid');
    says($trial->run(@vacuum), qr/$running.*open for writing/s, 'stop', 'no PID file at all');
    edit_pid_file($pid_text);
    is($cluster->psql('SELECT count(*) FROM t'), 80, 'the server is unharmed');
};

subtest 'a crashed cluster' => sub {

    # The crash could leave the directory of a temporary slot, which restore() does not remove.
    my $backup = $cluster->base_backup('--no-slot');
    $cluster->crash;
    is($cluster->reltool_json('status')->{json}{cluster}{state}, 'in production', 'status says so');
    refused(qr/not shut down cleanly.*"in production"/s, 'pg_reltool rescue', 'crashed');

    my $print = $backup->fingerprint;
    says($backup->reltool('vacuum'), 'backup that has not been recovered', 'recovery', 'backup');
    is_deeply($backup->fingerprint, $print, 'backup: no byte changed');
    $backup->destroy;
};

subtest 'standbys and recovery' => sub {
    my %cause = (
        'standby.signal'  => 'is a standby',
        'recovery.signal' => 'archive recovery',
        'backup_label'    => 'is a backup'
    );
    for my $file (sort keys %cause) {
        write_file($cluster->path($file), q{});
        refused(qr/$cause{$file}.*$file/s, 'cleanly', $file);
    }
    write_file($cluster->path('standby.signal'), q{});
    $cluster->start->poll('SELECT pg_is_in_recovery()')->stop;
    unlink $cluster->path('standby.signal');
    refused('is a standby', 'on the primary', 'a standby without its signal file');
};

subtest 'a PID file that is left over' => sub {
    my $unsure = qr/a server may be running/;
    edit_pid_file($pid_text);
    if (readlink('/proc/self/ns/pid') eq 'pid:[4026531836]') {
        accepted('that of a dead server is no obstacle where all processes can be seen');
    }
    else {
        refused($unsure, '--assume-stopped', 'in a container');
    }

    edit_pid_file($pid_text);
    refused($unsure, '--assume-stopped', 'on NFS', @vacuum, { shim => { fs_type => 'nfs' } });
    edit_pid_file($pid_text);
    accepted('on NFS, if vouched for', '--assume-stopped', { shim => { fs_type => 'nfs' } });

    edit_pid_file($pid_text, 0 => $NO_PID, 2 => time, 7 => 'starting');
    refused($unsure, '--assume-stopped', 'that of a server just starting');
    edit_pid_file(q{});
    refused($unsure, '--assume-stopped', 'an empty one');

    POSIX::mkfifo($cluster->path('postmaster.pid'), oct 644) or BAIL_OUT("mkfifo: $!");
    exits($trial->run(@vacuum), 1, 'a FIFO does not hang the run');
    unlink $cluster->path('postmaster.pid');
};

subtest 'a second pg_reltool' => sub {
    my $stop  = { shim => { signal_at => 1, signal => 'STOP', path => '/base/' } };
    my $first = start_reltool(@vacuum, $cluster->datadir, $stop);
    wait_until('the run to stop', sub { read_file("/proc/$first->{pid}/stat") =~ /[)] T / });
    says($trial->run(@{$_}), 'another pg_reltool', 'Wait', "@{$_}")
      for [@vacuum], [ @vacuum, '-n' ], ['resume'];
    my $status = $cluster->reltool_json('status');
    ok($status->{exit} == 3 && $status->{json}{run_active}, 'status says that a run is at work');
    like(read_file($cluster->path('postmaster.pid')),
        qr/\A-$first->{pid}\n/, 'it holds the PID file');
    kill 'CONT', $first->{pid};
    exits(finish_reltool($first), 0, 'the first run ends well');
    $trial->restore;
};

subtest 'supervisors' => sub {
    my @supervisors = (
        [ 'Patroni', 'patronictl pause', 'patroni.dynamic.json' ],
        [
            'Spilo',                'patronictl pause',
            'postgresql.base.conf', shared_preload_libraries => 'bg_mon'
        ],
        [
            'Crunchy', 'spec.paused', 'patroni.dynamic.json',
            ssl_cert_file => '/pgconf/tls/tls.crt'
        ],
        [ 'CloudNativePG', 'cnpg fencing on', 'custom.conf', 'cnpg.config_sha256'     => 'ab' ],
        [ 'repmgr', 'repmgr service pause',   'other.conf',  shared_preload_libraries => 'repmgr' ],
        [ 'pg_auto_failover', 'enable maintenance', 'postgresql-auto-failover.conf' ],
    );
    for (@supervisors) {
        my ($name, $pause, $file, %settings) = @{$_};
        write_file($cluster->configure(%settings)->path($file), q{});
        refused("managed by $name", qr/$pause.*--supervisor-paused/, $name);
    }
    write_file($cluster->path('patroni.dynamic.json'), q{});
    accepted('one that is declared paused', '--supervisor-paused');
};

subtest 'a map of changed blocks that only the server keeps up' => sub {
    my $map = $cluster->path('global/ptrack.map');
    for my $words (\@vacuum, [ @vacuum, '-n' ], [qw(compact -t t)], ['truncate']) {
        write_file($map, 'ptk');
        refused(qr/ptrack[.]map.*silently lack/s, 'Remove.*FULL', "@{$words}", @{$words});
    }
    write_file($map, 'ptk');
    exits($trial->run('reclaim'), 0, 'reclaim changes no block');
    ok(-e $map, '... and leaves the map');
    $trial->restore;

    for my $server (grep { defined } map { server_version($_) } 14, 15) {
        my $crashed = Reltool::Cluster->new(server => $server)->start->crash;
        write_file($crashed->path('global/ptrack.map'), 'ptk');
        my $warned = $crashed->reltool(qw(rescue --no-sync))->{stderr} =~ /ptrack is not loaded/;
        is(!!$warned, $server->major < 15, 'rescue warns where ptrack is not loaded');
        $crashed->destroy;
    }
};

subtest 'a file that cannot be looked for is neither there nor absent' => sub {
    for my $name (qw(standby.signal recovery.signal backup_label patroni.dynamic.json repmgr.conf)) {
        my %shim   = (calls => ['stat'], path => "$name\$", fail_at => 1, persist => 1);
        my $result = $trial->restore->run(@vacuum, { shim => \%shim });
        exits($result, 1, "$name: refused");
        like($result->{stderr}, qr{could not stat file "\Q$name\E": Input/output}, '... and why');
        is_deeply([ $trial->changed ], [], '... with no byte changed');
    }
    $trial->restore;
};

subtest 'no sound cluster' => sub {
    my $control = $cluster->path('global/pg_control');
    write_bytes($control, 100, 'junk');
    refused('pg_control', qr/\w/, 'a wrong CRC');
    truncate $control, 100 or BAIL_OUT("truncate: $!");
    refused('pg_control', qr/\w/, 'a short pg_control');
    unlink $control;
    refused('pg_control', qr/\w/, 'no pg_control');

    my $empty = scratch_dir();
    says(reltool($_, $empty), 'not a', qr/\w/, "$_ on an empty directory") for qw(vacuum status);
    is_deeply(fingerprint($empty), {}, 'it stays empty');
};

subtest 'users' => sub {
    plan skip_all => 'needs root' if !is_root();
    my $result =
      $cluster->reltool_json(@vacuum, '--undo-file', $trial->undo_file, { as_root => 1 });
    is(relation_in($result, 't')->{tuples_removed}, 120, 'root gets its report');
    my @files = grep { -e } map { $cluster->dir . "/$_" } keys %{ $trial->state };
    is_deeply([ grep { (stat)[4] == 0 } @files ], [], 'and leaves no file of its own');
    $trial->restore;

    my $other = $cluster->copy;
    run_or_die([ 'chmod', '-R', 'a+rwX', $other->datadir ]);
    chown 12_345, 12_345, $other->datadir or BAIL_OUT("chown: $!");
    my $print = $other->fingerprint;
    says($other->reltool(@vacuum), 'another user', 'user ID 12345', 'not the owner');
    is_deeply($other->fingerprint, $print, 'no byte changed');
};

done_testing();
