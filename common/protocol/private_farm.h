/* What libfarmer and the private farm that it starts agree on.
 *
 * The trainer runs `farm serve --private` in a session of its own, with the descriptors below. That
 * farm accepts only its parent process, expires no lease, runs shipped code without a key, and
 * copies its workers' output to standard error. Its flag --private-env is --env without NAME=: the
 * whole value is both the source and its name, even if it holds an equals sign.
 *
 * With --private-on-demand it starts with no env, and loads each when it is first asked for it. The
 * name is then that of a C env, a Gymnasium id, MODULE:CALLABLE, or CODE_ENV_NAME followed by the
 * modules that its template is to import, each after a space. */
#ifndef COMMON_PROTOCOL_PRIVATE_FARM_H
#define COMMON_PROTOCOL_PRIVATE_FARM_H

/* The construct, reset and step deadlines of a farm whose flags do not set them. */
#define FARM_DEFAULT_DEADLINE "5m"

/* Its owner can watch it on an abstract Unix socket. The name is this format with the user's id,
 * then the farm's name for people, a slash, and random text. */
#define PRIVATE_WATCH_PREFIX "envfarm-watch/%u/"

/* A Unix socket that is listening already. */
#define PRIVATE_LISTENER_FD 3
/* A socket. PRIVATE_STOP_BYTE from the trainer stops the farm in good order, and end of file stops
 * it in haste. The trainer repeats the byte until the farm has ended, and the farm echoes each one
 * to show that it is not frozen. A trainer that has been interrupted sends PRIVATE_INTERRUPT_BYTE
 * in its place, which also cuts short the calls that are running, and is answered in the same way.
 * A farm that cannot start writes why, as text. */
#define PRIVATE_LIFELINE_FD 4
#define PRIVATE_STOP_BYTE '\0'
#define PRIVATE_INTERRUPT_BYTE '\1'
/* The arena: see common/protocol/arena_ref.h. */
#define PRIVATE_ARENA_FD 5
/* Only with --private-shared-data=NAME: a sealed file with the data that the factories share. */
#define PRIVATE_SHARED_DATA_FD 6
/* Only with --private-template=PID: the farm's ends of the descriptors of a template that is
 * running already. It is a fork of the trainer and a child of the farm, and cannot be started
 * again. */
#define PRIVATE_TEMPLATE_CHANNEL_FD 7
#define PRIVATE_TEMPLATE_LIFELINE_FD 8
#define PRIVATE_TEMPLATE_OUTPUT_FD 9
#define PRIVATE_LAST_FD PRIVATE_TEMPLATE_OUTPUT_FD

#endif
