/* The farm list, as read from its file. */
#ifndef FARMER_DISCOVERY_FARMLIST_H
#define FARMER_DISCOVERY_FARMLIST_H

#include "farmer/net/remote_farm.h"

/* In a list, and in each folder or name. */
#define FARMLIST_MAX_FARMS 4096

enum farmlist_kind { FARMLIST_HOST, FARMLIST_DIR, FARMLIST_DNS };

/* Its paths are absolute. */
struct farmlist_entry {
    enum farmlist_kind kind;
    struct address address; /* Unless it is a folder. */
    char *folder;           /* Or NULL. */
    size_t capacity;        /* The most that this farmer takes from each farm. 0 takes none. */
    char *key_file;         /* Or NULL. */
};

/* No two entries are for the same place. It may be empty. */
struct farmlist {
    struct farmlist_entry *entries;
    size_t count;
    size_t place_count; /* Those that are folders or DNS names. */
    bool growing;       /* It says that its writer will add farms. */
};

/* What a user's word for a list turns out to be. */
enum farmlist_form { FARMLIST_TEXT, FARMLIST_FILE, FARMLIST_FOLDER };
bool farmlist_is_text(const char *given);
/* It asks the file system about a path, so it can hang. */
enum farmlist_form farmlist_form_of(const char *given);

/* Failures are FARM_ECONFIG, and name file, place and cause. */
FARM_MUST_CHECK enum farm_status farmlist_load(const char *path, struct farmlist **out,
                                               struct farm_error *err);
FARM_MUST_CHECK enum farm_status farmlist_parse(const char *text, struct farmlist **out,
                                                struct farm_error *err);
FARM_MUST_CHECK enum farm_status farmlist_of_folder(const char *path, struct farmlist **out,
                                                    struct farm_error *err);
void farmlist_free(struct farmlist *list);

bool farmlist_same_place(const struct farmlist_entry *a, const struct farmlist_entry *b);
/* Its folder or address, for messages. */
void farmlist_name_entry(const struct farmlist_entry *entry, char *out, size_t size);
/* A path that outlasts a change of folder, for the caller to free. Links in it stay links. */
char *farmlist_anchor_path(const char *path);

#endif
