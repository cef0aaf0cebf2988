/* A qemu plugin that counts guest instructions in a shared file, so that the count can be read at any time.
 * qemu's packages leave out its plugin header, hence the declarations. */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*callback)(unsigned, void *), int flags, void *);
size_t qemu_plugin_tb_n_insns(const struct block *);

int qemu_plugin_version = 2;
static uint64_t *count;

static void executed(unsigned cpu, void *length) {
    __atomic_fetch_add(count, (uintptr_t)length, __ATOMIC_RELAXED);
}

static void translated(uint64_t id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

/* The one argument is counter=PATH, naming a file of eight bytes. */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    int file = argc == 1 ? open(strchr(argv[0], '=') + 1, O_RDWR) : -1;
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (count == MAP_FAILED)
        return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    return 0;
}
