# "cp -a" of a cluster that was killed while it moved or lent files copies its fence and its links.
# Whatever is then run on the copy, with whichever option, the original loses nothing.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Campaign qw(no_flaws);
use Reltool::Doubt    qw(holds_in_doubt);
use Reltool::System   qw(copy_tree remove_tree);
use Reltool::Test;
use Reltool::Trial::Rescue;
use Test::More;

my $trial   = Reltool::Trial::Rescue->new;
my $cluster = $trial->cluster;
my $root    = $cluster->dir;
my $copy    = $cluster->copy;
my $VOUCH   = '--allow-shared-links';

my %COPYING   = (calls => ['write'],  path => '/elsewhere/.*/0000', kill_at => 3);
my %SWITCHING = (calls => ['rename'], path => '/data/pg_wal$');
my %EMPTYING  = (calls => ['unlink'], path => '(old_wal|volume/wal)/0000', kill_at => 3);

# Kills the case's command, and copies the data directory. Only the tablespace is the copy's own.
sub kill_and_copy {
    my ($name, %at) = @_;
    $trial->choose($name);
    $trial->interrupted(%at);
    remove_tree($copy->datadir, $copy->dir . '/space');
    copy_tree("$root/$_", $copy->dir) for qw(data space);
    repoint((glob $copy->path('pg_tblspc/*'))[0], $copy->dir . '/space');
    return;
}

sub repoint {
    my ($link, $target) = @_;
    unlink $link and symlink $target, $link or BAIL_OUT("repoint $link: $!");
    return give_away($link);
}

# Runs a command on the copy, as a test that it leaves all of the original's as it was.
sub on_copy {
    my ($status, @command) = @_;
    my $before = $trial->tree->state(qr{^(?!tmp/)});
    my $result = $trial->run(@command, { data => $copy->datadir });
    my $after  = $trial->tree->state(qr{^(?!tmp/)});
    exits($result, $status, "$command[0] on the copy exits with $status");
    ok(eq_hash($before, $after), '... and changes no file of the original');
    return $result;
}

sub copy_is_whole {
    no_flaws([ $trial->server_flaws($copy) ], 'the copy has every row');
    $copy->crash;
    return;
}

# The original is resumed, and its server writes WAL that the copy has never had.
sub go_on_with_original {
    exits($trial->run('resume'), 0, 'the original is resumed');
    $cluster->start->psql('INSERT INTO statements VALUES (1); SELECT pg_switch_wal()');
    unlink $cluster->crash->log_file;
    return;
}

sub original_is_whole {
    return no_flaws([ $trial->flaws_after_resume ], 'the original has every row');
}

subtest 'a move that was copying, and the original is still fenced' => sub {
    kill_and_copy('move of the WAL', %COPYING);
    like(on_copy(2, 'resume', $VOUCH)->{stderr}, qr/is not moved to/,
        'it says what is left undone');
    like(
        on_copy(1, 'reclaim', $VOUCH, "--move-wal=$root/elsewhere/new/wal")->{stderr},
        qr/is not empty/,
        'the same move again is refused'
    );
    copy_is_whole();
    original_is_whole();
};

subtest 'a move between its renames, and the original has run since' => sub {
    kill_and_copy('move of the WAL', %SWITCHING);
    go_on_with_original();
    on_copy(2, 'resume', $VOUCH);
    ok(!-l $copy->path('pg_wal'), 'the copy has its own WAL back');
    copy_is_whole();
    original_is_whole();
};

subtest 'a move that was emptying the old place' => sub {
    kill_and_copy('move of linked WAL', %EMPTYING);
    like(
        on_copy(1, $_, $VOUCH)->{stderr},
        qr{another cluster's WAL.*run in "\Q$root\E/data"}s,
        "$_ names the original"
    ) for qw(resume rescue);
    holds_in_doubt(
        'it stays refused',
        'pg_reltool[.]claim|^' . $cluster->datadir,
        sub { $trial->run('resume', $VOUCH, { data => $copy->datadir, shim => $_[0] }) },
        sub { $_[0]{exit} == 1 }
    );

    copy_tree("$root/elsewhere/new/wal", $copy->dir . '/wal');
    go_on_with_original();
    like(on_copy(1, 'resume', $VOUCH)->{stderr}, qr/finished in another/, 'nor may it afterwards');

    # As the hint says. The old place is in use again, and holds files of the same names.
    repoint($copy->path('pg_wal'), $copy->dir . '/wal');
    exits($trial->run('reclaim', '--keep-wal', "--move-wal=$root/volume/wal"),
        0, 'the WAL moves back');
    write_file("$root/elsewhere/new/wal/other", q{});
    on_copy(2, 'resume', $VOUCH);
    copy_is_whole();
    no_flaws([ $trial->flaws ], 'the original has every row');
};

subtest 'WAL on loan' => sub {
    kill_and_copy('loan of the WAL');
    like(on_copy(1, 'resume', $VOUCH)->{stderr}, qr/another cluster's WAL/, 'it says why');

    copy_tree(readlink $copy->path('pg_wal'), $copy->dir . '/lent');
    repoint($copy->path('pg_wal'), $copy->dir . '/lent');
    like(
        on_copy(0, 'resume', $VOUCH)->{stderr},
        qr/borrowed.* stays/,
        'with its own WAL it goes on'
    );
    copy_is_whole();
    original_is_whole();
};

subtest 'relations on loan' => sub {
    kill_and_copy('loan of relations');
    copy_tree("$root/volume/wal", $copy->dir . '/linked');
    repoint($copy->path('pg_wal'), $copy->dir . '/linked');
    on_copy(0, 'resume', $VOUCH);
    is_deeply([ grep { -l } glob $copy->path('base/*/*') ], [], 'the copy has files of its own');
    copy_is_whole();
    original_is_whole();
};

# The shim numbers its file systems in the order of their paths.
subtest 'the same cluster, on a volume with another device number' => sub {
    my $first = make_dir("$root/another");
    for my $case ([ 'move of linked WAL', %EMPTYING ], ['loan of the WAL']) {
        my ($name, %at) = @{$case};
        my $quota = $trial->choose($name)->{quota};
        $trial->interrupted(%at);
        make_dir($first);
        local $quota->{$first} = 1 << 20;
        my $refused = $trial->run('resume');
        like("$refused->{exit} $refused->{stderr}", qr/\A1 .*\Q$VOUCH\E/s, "$name: resume asks");
        exits($trial->run('resume', $VOUCH), 0, '... and that one option is enough');
        no_flaws([ $trial->flaws_after_resume('volume') ], '... to empty the old place');
        is_deeply([ glob "$root/elsewhere/pg_reltool.borrowed*" ], [], '... and to end the loan');
    }
};

subtest 'the place that a loan came from has been taken' => sub {
    $trial->choose('loan of the WAL');
    $trial->interrupted;

    # As if pg_wal had been a link to it.
    my $home = make_dir("$root/volume/wal");
    symlink $home, readlink($cluster->path('pg_wal')) =~ s/pg_wal$/home/r
      or BAIL_OUT("symlink: $!");
    my ($segment) = reverse glob $cluster->path('pg_wal/0*');
    my $other     = write_file("$home/" . ($segment =~ s{.*/}{}r), 'of another cluster');
    my $result    = $trial->run('resume');
    like("$result->{exit} $result->{stderr}", qr/\A2 .*is in the way/s, 'the WAL stays on loan');
    is(read_file($other), 'of another cluster', 'the other file is untouched');
    no_flaws([ $trial->flaws ], 'the server has every row');
};

done_testing();
