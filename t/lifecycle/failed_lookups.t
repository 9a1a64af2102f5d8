# What is refused stays refused when the disk fails in a look-up that the refusal rests on.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Doubt    qw(holds_in_doubt);
use Reltool::FullDisk qw(small_cluster);
use Reltool::Test;
use Test::More;

my $original = small_cluster();
my $space    = $original->create_tablespace('far');
$original->psql('INSERT INTO t SELECT generate_series(1, 500); ALTER TABLE t SET TABLESPACE far; DELETE FROM t');
$original->stop;

sub stays_refused {
    my ($cluster, $name, $pattern, @command) = @_;
    return holds_in_doubt(
        $name, $pattern,
        sub { $cluster->reltool(@command, '-j1', { shim => $_[0] }) },
        sub { $_[0]{exit} == 1 }
    );
}

my @vacuum = qw(vacuum -t t);
my $work   = $original->copy->configure('cnpg.config_sha256' => 'x');
stays_refused($work, 'a supervisor that only the settings show', 'postgresql[.]conf$', @vacuum);

$work->reset_to($original);
stays_refused($work, 'an after-script among the files', '/data/[.]$', @vacuum, '--after-script', $work->path('global/a.sql'));
stays_refused($work, 'an undo file in a tablespace', 'pg_tblspc', @vacuum, '--undo-file', $work->dir . '/tablespaces/far/undo');

my $script = write_file($work->dir . '/a.sql', q{});
link $script, "$script.2" or BAIL_OUT("link: $!");
stays_refused($work, 'an after-script with a second name', 'a[.]sql$', @vacuum, '--after-script', $script);

# As "cp -a" leaves it: the link still leads to the original's tablespace.
remove_tree($work->reset_to($original)->datadir);
copy_tree($original->datadir, $work->datadir);
my $options = $work->path('postmaster.opts');
stays_refused($work, 'a copy that was started elsewhere', '/data$|postmaster[.]opts', @vacuum);

write_file($options, q{postgres "-D" "../} . ($original->datadir =~ s{.*/(?=[^/]+/data)}{}r) . qq{"\n});
stays_refused($work, '... by a relative path', 'pg_control$', @vacuum);

SKIP: {
    write_file($options, "postgres\n");
    utime 1, 1, $options or BAIL_OUT("utime: $!");
    skip 'this file system keeps no time of birth', 1 if run_or_die([ qw(stat -c %W), $options ]) !~ /[1-9]/;
    stays_refused($work, '... by PGDATA', 'postmaster[.]opts', @vacuum);
}

$original->start;
write_file($options, "postgres\n");
stays_refused($work, '... and whose original runs', "^$space/PG_[^/]*\$|^" . $original->datadir, @vacuum);

unlink $original->path('postmaster.pid');
my $blind = { calls => ['look'], path => '/(global/[0-9]|pg_wal/0)', fail_at => 1, persist => 1 };
like($original->reltool('reclaim', { shim => $blind })->{stderr},
    qr/may be running/, 'a server without its PID file, whose open files cannot be tried');

done_testing;
