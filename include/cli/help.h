/* The texts of --help, on stdout. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "cli/command.h"

/* "commands" ends with NULL. */
void print_program_help(const Command *const *commands);

void print_command_help(const Command *command);

#endif
