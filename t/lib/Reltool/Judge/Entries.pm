package Reltool::Judge::Entries;

# The heap TIDs on a page of those index types whose entries pageinspect cannot list on every
# version. Little-endian, like every machine that the tests run on.

use strict;
use warnings;

use Exporter      qw(import);
use Reltool::Page qw(page_header line_pointers);

our @EXPORT_OK = qw(decodable_methods heap_tids);

my $HEADER_BYTES = 24;
my %DECODER      = (gist => \&_gist, spgist => \&_spgist, gin => \&_gin, bloom => \&_bloom);

sub decodable_methods { return keys %DECODER }

# Returns the TIDs as "(block,offset)".
sub heap_tids {
    my ($method, $page) = @_;
    my $header = page_header($page);
    return if $header->{upper} == 0;
    return $DECODER{$method}->($page, $header, substr $page, $header->{special});
}

sub _tid_at {
    my ($page, $at) = @_;
    my ($high, $low, $offset) = unpack 'S3', substr $page, $at, 6;
    return '(' . ($high << 16 | $low) . ",$offset)";
}

sub _item_offsets {
    my ($page) = @_;
    return map { $_->{offset} } grep { $_->{length} } line_pointers($page);
}

sub _gist {
    my ($page, undef, $special) = @_;
    my ($leaf, $deleted) = (1, 2);
    return if (unpack('x12 S', $special) & ($leaf | $deleted)) != $leaf;
    return map { _tid_at($page, $_) } _item_offsets($page);
}

sub _spgist {
    my ($page, undef,    $special) = @_;
    my ($meta, $deleted, $leaf)    = (1, 2, 4);
    return if (unpack('S', $special) & ($meta | $deleted | $leaf)) != $leaf;
    my @live = grep { (ord(substr $page, $_, 1) & 3) == 0 } _item_offsets($page);
    return map { _tid_at($page, $_ + 6) } @live;
}

sub _bloom {
    my ($page, $header, $special) = @_;
    my ($count, $meta_or_deleted) = unpack 'S S', $special;
    return if $meta_or_deleted || !$count;
    my $width = ($header->{lower} - $HEADER_BYTES) / $count;
    return map { _tid_at($page, $HEADER_BYTES + $_ * $width) } 0 .. $count - 1;
}

# A compressed posting list: a whole TID, then differences of seven bits to a byte. Returns where
# it ends, and its TIDs.
sub _gin_segment {
    my ($page, $at) = @_;
    my ($high, $low, $offset, $length) = unpack 'S4', substr $page, $at, 8;
    my @values = (($high << 16 | $low) << 11 | $offset);
    my ($delta, $shift) = (0, 0);
    for my $byte (unpack 'C*', substr $page, $at + 8, $length) {
        $delta |= ($byte & 127) << $shift;
        $shift += 7;
        next if $byte & 128;
        push @values, $values[-1] + $delta;
        ($delta, $shift) = (0, 0);
    }
    return ($at + 8 + $length + $length % 2,
        map { '(' . ($_ >> 11) . q{,} . ($_ & 2047) . ')' } @values);
}

sub _gin_entry {
    my ($page, $at) = @_;
    my (undef, $list_offset, $count) = unpack 'S3', substr $page, $at, 6;
    my $posting_tree = 0xFFFF;
    return if $count == 0 || $count == $posting_tree;
    my (undef, @tids) = _gin_segment($page, $at + $list_offset);
    return @tids;
}

sub _gin {
    my ($page, $header, $special) = @_;
    my ($data, $leaf, $deleted, $meta, $pending) = (1, 2, 4, 8, 16);
    my $flags = unpack 'x6 S', $special;
    return                                                    if $flags & ($deleted | $meta);
    return map { _tid_at($page, $_) } _item_offsets($page)    if $flags & $pending;
    return                                                    if !($flags & $leaf);
    return map { _gin_entry($page, $_) } _item_offsets($page) if !($flags & $data);

    my ($at, @tids) = ($HEADER_BYTES + 8);
    while ($at < $header->{lower}) {
        ($at, my @more) = _gin_segment($page, $at);
        push @tids, @more;
    }
    return @tids;
}

1;
