#pragma once

/* The first argument with which the binary becomes a sandbox's init. */
#define SBXD_ARG_INIT "__init"
/* The one with which it enters a running sandbox, and runs one command as init would. */
#define SBXD_ARG_ENTER "__enter"
/* The one with which it does that for its parent, in no container. */
#define SBXD_ARG_TEND "__tend"
/* The one with which it only keeps its namespaces alive, until its input ends. */
#define SBXD_ARG_HOLD "__hold"
