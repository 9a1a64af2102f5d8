/* From the words of the command line to a command and its options. */
#ifndef CLI_PARSE_H
#define CLI_PARSE_H

#include "cli/command.h"

/*
 * "commands" ends with NULL. *command is NULL for the program's own --help and --version. After
 * an error, *command and options->format are still set as far as they could be read.
 */
MUST_USE Status parse_command_line(const Command *const *commands, int argc, char **argv,
                                   const Command **command, Options *options);

#endif
