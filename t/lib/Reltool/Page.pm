package Reltool::Page;

# Just enough of the page layout to look at a page and to damage it on purpose.

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(crc32c page_checksum page_header line_pointers tuple_count set_line_pointer);

my $HEADER_BYTES = 24;
my @SEEDS        = map { hex } qw(
  5B1F36E9 B8525960 02AB50AA 1DE66D2A 79FF467A 9BB9F8A3 217E7CD2 83E13D2C
  F8D4474F E39EB970 42C6AE16 993216FA 7B093B5D 98DAFF3C F718902A 0B1C9CDB
  E58F764B 187636BC 5D7B3BB1 E73DE7DE 92BEC979 CCA6C0B2 304A0979 85AA43D4
  783125BB 6CA8EAA2 E407EAC6 4B5CFC3E 9FBF8C76 15CA20BE F2CA9FD3 959BD756
);

sub page_checksum {
    my ($page, $block) = @_;
    substr $page, 8, 2, "\0\0";
    my @sums = @SEEDS;
    my $lane = 0;
    for my $word (unpack('L*', $page), (0) x (2 * @SEEDS)) {
        my $mixed = $sums[$lane] ^ $word;
        $sums[$lane] = (($mixed * 16_777_619) & 0xFFFF_FFFF) ^ ($mixed >> 17);
        $lane = ($lane + 1) % @SEEDS;
    }
    my $sum = 0 + $block;
    $sum ^= $_ for @sums;
    return $sum % 65_535 + 1;
}

# Returns {lsn, checksum, flags, lower, upper, special, size_version, prune_xid}.
sub page_header {
    my ($page) = @_;
    my ($high, $low, @fields) = unpack 'L L S6 L', $page;
    my %header = (lsn => $high << 32 | $low);
    @header{qw(checksum flags lower upper special size_version prune_xid)} = @fields;
    return \%header;
}

# Returns {number, offset, flags, length} for each line pointer.
sub line_pointers {
    my ($page) = @_;
    my $count  = (page_header($page)->{lower} - $HEADER_BYTES) / 4;
    my $number = 0;
    return if $count <= 0;
    return map {
        +{ number => ++$number, offset => $_ & 0x7FFF, flags => $_ >> 15 & 3, length => $_ >> 17 }
    } unpack "x$HEADER_BYTES L$count", $page;
}

# How many line pointers are normal or dead.
sub tuple_count {
    my ($page) = @_;
    my $count = (page_header($page)->{lower} - $HEADER_BYTES) / 4;
    return $count <= 0 ? 0 : scalar grep { $_ & 1 << 15 } unpack "x$HEADER_BYTES L$count", $page;
}

# Overwrites a line pointer of the page behind the reference; fields left out become 0.
sub set_line_pointer {
    my ($page, $number, %fields) = @_;
    my $word = ($fields{offset} // 0) | ($fields{flags} // 0) << 15 | ($fields{length} // 0) << 17;
    substr ${$page}, $HEADER_BYTES + 4 * ($number - 1), 4, pack 'L', $word;
    return;
}

sub crc32c {
    my ($bytes) = @_;
    my $crc = 0xFFFF_FFFF;
    for my $byte (unpack 'C*', $bytes) {
        $crc ^= $byte;
        $crc = $crc >> 1 ^ ($crc & 1 ? 0x82F6_3B78 : 0) for 1 .. 8;
    }
    return $crc ^ 0xFFFF_FFFF;
}

1;
