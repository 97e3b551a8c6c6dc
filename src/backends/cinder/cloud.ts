import type { Quote } from "../shared/http-failures.ts";
import { FailuresInUse } from "./in-use.ts";
import type { Keystone } from "./keystone.ts";
import { Servers } from "./servers.ts";
import { CINDER, NOVA, Service } from "./service.ts";
import { VolumeTypes } from "./volume-types.ts";
import { Volumes } from "./volumes.ts";
import { Zones } from "./zones.ts";

/** One login to one OpenStack project, with the reads that all its callers share. */
export interface Cloud {
  keystone: Keystone;
  quote: Quote;
  cinder: Service;
  nova: Service;
  volumes: Volumes;
  types: VolumeTypes;
  servers: Servers;
  zones: Zones;
  failedInUse: FailuresInUse;
  clusterName?: string;
  /** The ids of the backups that this process is restoring. Cinder shows that only some time after the request. */
  restoring: Set<string>;
}

export function cloudOf(keystone: Keystone, clusterName?: string): Cloud {
  const { quote, connection } = keystone;
  const [cinder, nova] = [new Service(CINDER, keystone), new Service(NOVA, keystone)];
  const servers = new Servers(nova, quote);
  const zones = new Zones({ cinder, nova, servers }, connection);
  const [volumes, types] = [new Volumes(cinder), new VolumeTypes(cinder)];
  const memory = { failedInUse: new FailuresInUse(), restoring: new Set<string>() };
  return { keystone, quote, cinder, nova, volumes, types, servers, zones, clusterName, ...memory };
}
