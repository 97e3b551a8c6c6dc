# Any Debian image with Node 20.20 or later.
ARG NODE_IMAGE=node:24-trixie-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /build
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY scripts/build.js scripts/
COPY src src
RUN npm run build

FROM ${NODE_IMAGE} AS system
# For `stowage node`, and rsync for `stowage move`. The controller runs no other program.
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    coreutils e2fsprogs findutils glusterfs-client mount rsync sg3-utils util-linux xfsprogs
# Nothing here runs npm or Yarn. Python and ICU come along for Gluster's servers and for xfs_scrub.
RUN rm -rf /var/lib/apt/lists/* /var/cache/* /usr/local/include /usr/local/lib/node_modules /opt/yarn* \
    /usr/local/bin/npm /usr/local/bin/npx /usr/local/bin/corepack /usr/local/bin/yarn* \
    /usr/bin/python3* /usr/lib/python3* \
  && if ! ldd "$(command -v node)" | grep -q libicu; then rm -f /usr/lib/*/libicu*; fi

# A copy leaves behind the base's layers, which still hold what was removed.
FROM scratch
COPY --from=system / /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The bundle holds its dependencies. It needs package.json only to be read as an ES module.
COPY package.json LICENSE /opt/stowage/
COPY --from=build /build/dist /opt/stowage/dist
RUN chmod -R a+rX /opt/stowage && ln -s /opt/stowage/dist/stowage.js /usr/local/bin/stowage
# Numeric, so that kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["stowage"]
CMD ["run"]
