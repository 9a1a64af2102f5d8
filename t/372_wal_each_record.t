# A restore that is stopped and promoted at any record of a run passes the judge.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/lib";
use List::Util      qw(any uniq);
use Reltool::Replay qw(
  new_primary create_workload workload_selection run_offline run_records full_size
);
use Reltool::Test;
use Test::More;

my @tables = qw(mixed tagged toasted);

sub copied_rows {
    my ($cluster) = @_;
    return [
        map {
            join "\n", sort { $a cmp $b } split /\n/, $cluster->psql("COPY $_ TO STDOUT")
        } @tables
    ];
}

my $primary = create_workload(new_primary());
my $backup  = $primary->base_backup;
my %name_of = split /[|\n]/,
  $primary->psql('SELECT pg_relation_filenode(oid), relname FROM pg_class WHERE relam > 0');

# Reading the primary would prune its pages before the run can.
my $rows   = snapshot($primary->stop, tables => [ @tables, 'pg_class' ]);
my $work   = $primary->copy->start;
my $copied = copied_rows($work);

my $run     = run_offline($primary, 'vacuum', workload_selection());
my @records = run_records($primary, $run);
$primary->start->archive_wal;
$primary->stop;

sub changes {
    my ($entry, $name, $least_pages) = @_;
    return $least_pages <= grep { $_->{fork} eq 'main' && $name_of{ $_->{filenode} } eq $name }
      @{ $entry->{images} };
}

my %is_a = (
    'page deletion in a B-tree'       => sub { changes($_, 'mixed_btree',   2) },
    'page deletion in GiST'           => sub { changes($_, 'mixed_gist',    2) },
    'squeeze of a hash bucket'        => sub { changes($_, 'mixed_hash',    2) },
    'shorter pending list'            => sub { changes($_, 'mixed_pending', 2) },
    'page deletion in a posting tree' => sub { changes($_, 'tagged_tree',   2) },
    'heap page'                       => sub { changes($_, 'mixed',         1) },
    'page of a catalog'               => sub { changes($_, 'pg_class',      1) },
    'page of a map'                   => sub {
        any { $_->{fork} ne 'main' } @{ $_->{images} };
    },
    'cut'                  => sub { $_->{kind} eq 'TRUNCATE' },
    'record without pages' => sub { $_->{manager} =~ /^(?:Btree|Standby|Transaction)$/ },
);

my $seed = $ENV{RELTOOL_SEED} // 1;
srand $seed;
note 'seed ', $seed, ', ', scalar @records, ' records';
my @sample;
for my $kind (sort keys %is_a) {
    my @found = grep { $is_a{$kind}->() } @records;
    ok(scalar @found, "the run logs a $kind") or next;
    push @sample, $found[ rand @found ];
}

for my $entry (full_size() ? @records : uniq @sample) {
    my $name =
      "promoted after $entry->{lsn} ($entry->{manager} $entry->{kind} @{[ uniq map { $name_of{ $_->{filenode} } } @{ $entry->{images} } ]})";
    $work->reset_to($backup)->restore_from(
        $primary,
        recovery_target_lsn    => $entry->{lsn},
        recovery_target_action => 'promote',
        archive_mode           => 'off'
    );
    $work->try_start and $work->wait_for_recovery;
    like($work->log_text,
        qr/stopping after WAL location \(LSN\) "\Q$entry->{lsn}\E".*archive recovery complete/s,
        $name)
      or next;
    ok(eq_array(copied_rows($work), $copied), 'COPY gives the same rows');
    judge_ok($work->stop, $rows, 'the judge', in_place => 1);
}

done_testing;
