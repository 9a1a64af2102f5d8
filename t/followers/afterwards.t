# On a full disk a table is cut first and logged afterwards, in block order. Replay may stop there.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util      qw(first);
use Reltool::Noise  qw(with_noise);
use Reltool::Replay qw(
  new_primary create_workload run_offline run_records file_sizes
  relation_names describe_record changes pick_records promote_at
);
use Reltool::Shim qw(tree_bytes);
use Reltool::Test;
use Test::More;

# More than a segment of WAL, and a tail that frees several.
my $primary = create_workload(new_primary());
$primary->psql(<<~'SQL', with_noise(1900));
    ALTER TABLE mixed ADD pad text, ALTER pad SET STORAGE PLAIN;
    INSERT INTO mixed (id, tags, pad)
    SELECT id, '{1}', :noise FROM generate_series(2001, 5000) id;
    DELETE FROM mixed WHERE id > 2000 AND id % 4 = 0 OR id > 2800;
    SQL
my $backup = $primary->base_backup;
my $names  = relation_names($primary);
my $rows   = snapshot($primary->stop, tables => ['mixed']);

$primary->remove_spare_segments;
my $full = { shim => { quota => { $primary->datadir => tree_bytes($primary->datadir) } } };
my $run  = run_offline($primary, 'vacuum', '-t', 'mixed', '--journal-dir', scratch_dir(), $full);
cmp_ok($run->{json}{wal_bytes}, '>', 2**20, 'it wrote more WAL than there was room for');

my @records = run_records($primary, $run);
my $sizes   = file_sizes($primary->start);
$primary->archive_wal;
$primary->stop;

my $cut       = first { $_->{kind} eq 'TRUNCATE' } @records;
my $gin_start = first { changes($names, 'mixed_pending')->() } @records;
my @sample    = pick_records(
    \@records,
    'first page of a GIN index'   => sub { $_ == $gin_start },
    'heap page'                   => changes($names, 'mixed'),
    'page deletion after the cut' =>
      sub { $_->{at} > $cut->{at} && changes($names, 'mixed_btree', 2)->() },
    'checkpoint' => sub { $_ == $records[-1] },
);
my $work = $backup->copy;

for my $entry (@sample) {
    my $promoted = promote_at($work->reset_to($backup), $primary, $entry);
    ok($promoted, 'promoted after ' . describe_record($entry, $names)) or diag $work->log_text;
    next if !$promoted;
    is_deeply(file_sizes($work), $sizes, q{with the primary's file sizes})
      if $entry == $records[-1];
    judge_ok($work->stop, $rows, 'the judge', in_place => 1);
}

done_testing;
