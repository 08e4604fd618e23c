/* The cleaner: a child of the farm that removes scratch folders. A large tree so costs the farm no
 * time, and the folders go even when the farm is killed. */
#ifndef FARM_PROCESS_CLEANER_H
#define FARM_PROCESS_CLEANER_H

/* The folder in a farm's root that holds its scratch folders. */
#define LEASES_FOLDER "leases"

/* Starts a cleaner and returns a packet socket to it, or -1 with errno. Each packet is the name of
 * a scratch folder to remove. At end of file it removes `root` and exits.
 *
 * `lock` is a descriptor of `root` that is locked with flock(). The cleaner first removes the roots
 * that match `pattern` and are not locked: their farms were killed together with their cleaners. */
int cleaner_start(const char *root, int lock, const char *pattern);

#endif
