#include "common/net/key.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/ascii.h"

#define OWNER_ONLY (S_IRUSR | S_IWUSR)
#define OPEN_TO_OTHERS (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)
#define MOST_LINE_END_BYTES 4
#define HOW_TO_MAKE "make one with: farm keygen FILE"

/* One recorded handshake lets a weak secret be guessed offline. Random bytes look like this less
 * than once in 10^13 times. */
static bool looks_typed(const struct key *key)
{
    bool text = true;
    bool uniform = true;

    for (size_t i = 0; i < KEY_SIZE; i++) {
        uint8_t byte = key->secret[i];
        text &= (byte >= ' ' && byte <= '~') || ascii_is_space(byte);
        uniform &= byte == key->secret[0];
    }
    return text || uniform;
}

static enum farm_status refuse_unreadable(const char *path, struct farm_error *err)
{
    return farm_fail(err, FARM_ECONFIG, "cannot read the key file %s: %s", path, error_text(errno));
}

/* Editors, `echo` and secret stores add a line end to what they copy. */
static bool has_only_line_ends_after_key(int fd, off_t size)
{
    char tail[MOST_LINE_END_BYTES + 1] = "";

    return size > KEY_SIZE && pread(fd, tail, MOST_LINE_END_BYTES, KEY_SIZE) == size - KEY_SIZE &&
           strspn(tail, "\r\n") == (size_t)(size - KEY_SIZE);
}

static enum farm_status read_key(int fd, const char *path, struct key *key, struct farm_error *err)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return refuse_unreadable(path, err);
    if (!S_ISREG(file.st_mode))
        return farm_fail(err, FARM_ECONFIG, "the key file %s is not a regular file", path);
    if (file.st_mode & OPEN_TO_OTHERS)
        return farm_fail(err, FARM_ECONFIG,
                         "others can read or write the key file %s (mode %03o); run: chmod 600 %s",
                         path, (unsigned)(file.st_mode & 0777), path);

    bool fits = file.st_size == KEY_SIZE || has_only_line_ends_after_key(fd, file.st_size);
    ssize_t size = fits ? read(fd, key->secret, KEY_SIZE) : file.st_size;
    if (size < 0)
        return refuse_unreadable(path, err);
    if (size != KEY_SIZE)
        return farm_fail(err, FARM_ECONFIG,
                         "%s is not a key: it has %zd bytes, and a key has %d. A key that was "
                         "copied as text is damaged: copy it again with scp -p. If the farm has no "
                         "key yet, " HOW_TO_MAKE,
                         path, size, KEY_SIZE);
    if (looks_typed(key))
        return farm_fail(err, FARM_ECONFIG,
                         "%s is not a key: its bytes are not random, and a passphrase can be "
                         "guessed; " HOW_TO_MAKE,
                         path);
    return FARM_OK;
}

enum farm_status key_load(const char *path, struct key *key, struct farm_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return refuse_unreadable(path, err);
    enum farm_status status = read_key(fd, path, key, err);
    close(fd);
    if (status != FARM_OK)
        key_wipe(key);
    return status;
}

static enum farm_status write_key(const char *path, const struct key *key, struct farm_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OWNER_ONLY);

    if (fd < 0 && errno == EEXIST)
        return farm_fail(err, FARM_ECONFIG, "%s already exists, and a key never replaces a file",
                         path);
    if (fd < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot create %s: %s", path, error_text(errno));

    errno = ENOSPC; /* A short write sets none. */
    bool written = fchmod(fd, OWNER_ONLY) == 0 && write(fd, key->secret, KEY_SIZE) == KEY_SIZE &&
                   fsync(fd) == 0;
    int cause = errno;
    close(fd);
    if (written)
        return FARM_OK;
    unlink(path);
    return farm_fail(err, FARM_ESYSTEM, "cannot write %s: %s", path, error_text(cause));
}

enum farm_status key_generate(const char *path, struct farm_error *err)
{
    struct key key;

    if (RAND_priv_bytes(key.secret, KEY_SIZE) != 1)
        return farm_fail(err, FARM_ESYSTEM, "the system gave no random bytes for a key");
    enum farm_status status = write_key(path, &key, err);
    key_wipe(&key);
    return status;
}

void key_digest(const struct key *key, struct id *digest)
{
    static const unsigned char purpose[] = "envfarm cache";
    uint8_t code[EVP_MAX_MD_SIZE];

    INVARIANT(HMAC(EVP_sha256(), key->secret, KEY_SIZE, purpose, sizeof purpose - 1, code, NULL));
    for (size_t i = 0; i < ID_LENGTH / 2; i++)
        (void)snprintf(digest->text + 2 * i, 3, "%02x", code[i]);
}

bool key_equal(const struct key *a, const struct key *b)
{
    return CRYPTO_memcmp(a->secret, b->secret, KEY_SIZE) == 0;
}

void key_wipe(struct key *key)
{
    OPENSSL_cleanse(key->secret, KEY_SIZE);
}
