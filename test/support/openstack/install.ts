// Installs OpenStack 2025.2 into the cache: its services from PyPI; MySQL, RabbitMQ and Python from conda-forge.
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CACHE, condaPrograms } from "../components.ts";

const ENVIRONMENT = "openstack-2025.2";
const FROM_CONDA = ["python=3.11", "uv", "mysql-server=8.0", "mysql-client=8.0", "rabbitmq-server=3.13"];
const SERVICES = ["keystone==28.0.0", "cinder==27.0.0", "nova==32.0.0", "openstack-placement==14.0.0"];
const UNDECLARED_NEEDS = ["pymysql", "python-memcached", "pyopenssl==25.3.0", "setuptools==80.9.0"];
/** The services set no upper bounds, so their libraries are taken as of the release. */
const RELEASE_DATE = "2025-10-15";

export const PREFIX = join(CACHE, ENVIRONMENT);

export function installOpenStack() {
  const { uv, python } = condaPrograms(ENVIRONMENT, FROM_CONDA, ["uv", "python"], { usePath: false });
  const finished = join(PREFIX, `.installed-${SERVICES.join("+")}`);
  if (existsSync(finished)) return;
  console.error(`Installing ${SERVICES.join(", ")} from PyPI into ${PREFIX}`);
  const options = ["--quiet", "--no-cache", "--python", python, "--exclude-newer", RELEASE_DATE];
  execFileSync(uv, ["pip", "install", ...options, ...SERVICES, ...UNDECLARED_NEEDS], { stdio: ["ignore", 2, 2] });
  writeFileSync(finished, "");
}
