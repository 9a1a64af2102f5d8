# Every reason for a skip is in the list of src/forecast/obstacles.c, and docs/internals/skips.md says
# truly where each is decided.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util      qw(pairs uniq);
use Reltool::System qw(checkout read_file);
use Test::More;

chdir checkout() or BAIL_OUT("chdir: $!");
my %source = map { $_ => read_file($_) } glob 'src/{,*/,*/*/}*.c';

my @names = read_file('include/forecast/obstacles.h') =~ /^ +(OBSTACLE_\w+),/mg;
my %code_of = $source{'src/forecast/obstacles.c'} =~ /\[(OBSTACLE_\w+)\] =\s*[{](?:[.]code = )?"(\w+)"/g;
cmp_ok(scalar @names, '>', 20, 'the obstacles are found');
is_deeply(\%code_of, { map { $_ => lc s/^OBSTACLE_//r } @names }, 'each has a row, with its name as code');

# Of each row of the page, the code and the function.
my @rows = pairs read_file('docs/internals/skips.md') =~ /^[|] `(\w+)` [|][^|]+[|] `(\w+)[(][)]` [|] \S/mg;
is_deeply([ sort(uniq(map { $_->[0] } @rows)) ], [ sort values %code_of ], 'the page has each, and no other');

# The functions that make each obstacle. Inspect only foresees them.
my %makers;
for my $file (grep { !m{/inspect/} } keys %source) {
    for my $function (pairs $source{$file} =~ /^(\w+)([(].*?^[}])/msg) {
        my ($name, $body) = @{$function};
        $body =~ s/\bobstacle_is[(][^)]*[)]//g;    # only asks
        my @codes = (
            (map { lc } $body =~ /(?<!== )\bOBSTACLE_(?!COUNT)(\w+)/g),
            $body =~ /\bwith_code[(][^;]*?"(\w+)"[)]/g
        );
        $makers{"$_ in $name()"} = 1 for @codes;
    }
}
delete $makers{'run_ended in obstacle_of()'};    # stands in for any, when memory has run out
is_deeply(
    { map { ("$_->[0] in $_->[1]()" => 1) } @rows },
    \%makers, 'the page names every function that decides one, and no other'
);

# Such an error would become a skip with no words in the list. That of build.c never leaves it.
my @commands = grep { m{^src/(?:forecast|command/(?:common|vacuum|truncate|compact))/} } keys %source;
is_deeply(
    [ map { $source{$_} =~ /\bfail[(]\s*ERR_UNSUPPORTED,\s*"([^"]*)/g } sort @commands ],
    ['the new tree would be no smaller'],
    'no command words a skip itself'
);
is_deeply([ grep { $source{$_} =~ /vec_push[(]&[\w>.-]*skipped,/ } sort keys %source ],
    ['src/command/common/account.c'], 'and skips reach the report by one way');

done_testing();
