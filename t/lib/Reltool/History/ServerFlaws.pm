package Reltool::History::ServerFlaws;

# Two flaws that the server itself can leave in a history. Each is excused only where the cluster
# shows it before the run, so the same flaw still counts if the run causes it.

use strict;
use warnings;

use Exporter        qw(import);
use Reltool::Judge  qw(judge);
use Reltool::System qw(read_file remove_tree);

our @EXPORT_OK = qw(drop_overlong_maps without_old_orphans);

my $ORPHAN = qr/(toast: value \d+ has no pointer .*)/;

# A crash can leave a block that no WAL has made, and VACUUM then logs a free-space map that offers
# it. Before 14 there is no fsm_does_block_exist(), so a promoted standby fails to read that block.
# This removes such maps from the stopped standby, unless the run has changed them or their relation.
sub drop_overlong_maps {
    my ($standby, $before, $after) = @_;
    return if $standby->major >= 14;
    my $content = sub { my ($file) = @_; return -e $file ? read_file($file) : q{} };
    for my $map (map { m{(base/\d+/\w+)\z} } glob $standby->path('base/*/*_fsm')) {
        my $main = $map =~ s/_fsm\z//r;
        next if (-s $standby->path($main) || 0) >= (-s $before->path($main) || 0);
        next if grep { $content->($before->path($_)) ne $content->($after->path($_)) } $map, $main;
        remove_tree($standby->path($map));
    }
    return;
}

# VACUUM FULL copies a deleted row that a snapshot can still see, and toast_save_datum() gives it
# chunks that nobody will delete. Returns the flaws but for such values of the cluster before the run.
sub without_old_orphans {
    my ($before, @flaws) = @_;
    return @flaws if !grep { /$ORPHAN/ } @flaws;
    my %is_old = map { $_ => 1 } judge($before, undef, catalogs => 0, toast => 'paired');
    return grep { !(/$ORPHAN/ && $is_old{$1}) } @flaws;
}

1;
