// Prints SimGrid's own route between each two hosts of a platform: "FROM TO LINK...", one pair per line.
#include <simgrid/s4u.hpp>

#include <iostream>

int main(int argc, char **argv) {
    simgrid::s4u::Engine engine(&argc, argv);
    engine.load_platform(argv[1]);
    engine.seal_platform();
    for (const auto *from : engine.get_all_hosts()) {
        for (const auto *to : engine.get_all_hosts()) {
            if (from == to)
                continue;
            std::vector<simgrid::s4u::Link *> links;
            from->route_to(to, links, nullptr);
            std::cout << from->get_name() << ' ' << to->get_name();
            for (const auto *link : links)
                std::cout << ' ' << link->get_name();
            std::cout << '\n';
        }
    }
}
