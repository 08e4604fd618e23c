/* Keeps the wheel's own OpenSSL from reading a configuration file, through the linker's --wrap.
 *
 * It would look in the folder where the toolchain was when the wheel was built, which on another
 * machine may be anyone's to create, and such a file can load code. OPENSSL_CONF names a file that
 * was written for the system's OpenSSL. */
#include <openssl/crypto.h>

int real_init(uint64_t options,
              const OPENSSL_INIT_SETTINGS *settings) __asm__("__real_OPENSSL_init_crypto");
int init_without_config(uint64_t options, const OPENSSL_INIT_SETTINGS *settings) __asm__(
    "__wrap_OPENSSL_init_crypto");

int init_without_config(uint64_t options, const OPENSSL_INIT_SETTINGS *settings)
{
    if (options & OPENSSL_INIT_LOAD_CONFIG)
        options = (options & ~OPENSSL_INIT_LOAD_CONFIG) | OPENSSL_INIT_NO_LOAD_CONFIG;
    return real_init(options, settings);
}
