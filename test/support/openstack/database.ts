// MySQL with every service's schema. Making the schemas is slow, so it is done once and copied from the cache.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { PREFIX } from "./install.ts";
import { program } from "./processes.ts";
import { DATABASES } from "./settings.ts";

const TEMPLATE = join(PREFIX, "empty-state-1");

const mysqld = (folder, ...flags) => [
  "mysqld",
  "--no-defaults",
  `--user=${userInfo().username}`,
  `--datadir=${join(folder, "state/mysql")}`,
  "--socket=socket",
  "--skip-name-resolve",
  "--max-connections=500",
  // Nothing here has to survive a crash.
  "--skip-log-bin",
  "--performance-schema=0",
  "--innodb-flush-method=nosync",
  "--innodb-flush-log-at-trx-commit=0",
  "--innodb-doublewrite=0",
  "--innodb-file-per-table=0",
  "--innodb-redo-log-capacity=16M",
  ...flags,
];

async function serve({ folder, ports, password, processes }) {
  const statements = [
    "CREATE USER IF NOT EXISTS stack@'127.0.0.1'",
    `ALTER USER stack@'127.0.0.1' IDENTIFIED BY '${password}'`,
    "GRANT ALL ON *.* TO stack@'127.0.0.1'",
    ...DATABASES.map((name) => `CREATE DATABASE IF NOT EXISTS ${name} CHARACTER SET utf8mb3`),
  ];
  writeFileSync(join(folder, "init.sql"), statements.map((statement) => `${statement};\n`).join(""));
  const network = ["--bind-address=127.0.0.1", `--port=${ports.mysql}`, "--mysqlx=0"];
  processes.start("mysql", mysqld(folder, ...network, `--init-file=${join(folder, "init.sql")}`));
  await processes.listening(ports.mysql);
}

async function makeTemplate(instance) {
  const { folder, processes } = instance;
  const manage = (service, ...args) => {
    const module = `${service}.cmd.manage`;
    return processes.run(`${service}-manage`, program(module, service, ...args));
  };
  // Nova fills these in from its settings, so the cells hold no port or password.
  const server = "{scheme}://{username}:{password}@{hostname}:{port}";

  async function nova() {
    await manage("nova", "api_db", "sync");
    await manage("nova", "cell_v2", "map_cell0", `--database_connection=${server}/nova_cell0`);
    await manage(
      "nova",
      "cell_v2",
      "create_cell",
      `--database_connection=${server}/nova`,
      `--transport-url=${server}/`,
    );
    await manage("nova", "db", "sync");
  }
  async function others() {
    const { uid, gid } = userInfo();
    await manage("keystone", "db_sync");
    await manage("keystone", "fernet_setup", `--keystone-user=${uid}`, `--keystone-group=${gid}`);
    await manage("placement", "db", "sync");
    await manage("cinder", "db", "sync");
  }

  console.error("Making OpenStack's databases, once");
  mkdirSync(join(folder, "state"));
  await processes.run("mysql", mysqld(folder, "--initialize-insecure"));
  await serve(instance);
  await Promise.all([nova(), others()]);
  await processes.end("mysql");
  const draft = `${TEMPLATE}.${process.pid}`;
  cpSync(join(folder, "state"), draft, { recursive: true });
  // Another run may have got there first.
  if (existsSync(TEMPLATE)) rmSync(draft, { recursive: true });
  else renameSync(draft, TEMPLATE);
}

/** Runs a statement in one service's database, as an administrator would. `cloud` is an instance's `info`. */
export function runSql({ ports, password }, database, statement) {
  const login = ["--no-defaults", "--host=127.0.0.1", `--port=${ports.mysql}`, "--user=stack"];
  execFileSync(join(PREFIX, "bin/mysql"), [...login, database, "--execute", statement], {
    env: { MYSQL_PWD: password },
  });
}

export async function startDatabase(instance) {
  if (existsSync(TEMPLATE)) cpSync(TEMPLATE, join(instance.folder, "state"), { recursive: true });
  else await makeTemplate(instance);
  await serve(instance);
}
