/* One object, so that the hooks and the gate of a sandbox share its maps. */
#include "gate.h"
#include "hooks.h"
