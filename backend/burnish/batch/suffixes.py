"""Formats that a batch recognizes by their suffix, though it cannot read them."""

# Each is reported as a failed asset, unless a readable mesh of that name is beside it.
UNSUPPORTED_MESH_SUFFIXES = {".fbx", ".usd", ".usda", ".usdc", ".usdz", ".dae", ".3ds", ".abc"}
# The files of 3D applications, and rarer exchange formats. Each is reported as unused, and claims its images.
PROJECT_SUFFIXES = {
    *(
        ".blend",
        ".blend1",
        ".max",
        ".ma",
        ".mb",
        ".c4d",
        ".hip",
        ".hiplc",
        ".hipnc",
        ".lwo",
        ".lxo",
        ".spp",
        ".tbscene",
    ),
    *(".ztl", ".zpr", ".mud", ".3b", ".nom", ".vox", ".bbmodel", ".duf", ".zprj", ".mqo", ".pmx", ".vrm", ".uasset"),
    *(".skp", ".3dm", ".step", ".stp", ".iges", ".igs", ".dwg", ".dxf", ".ifc", ".rvt", ".f3d", ".fcstd", ".scad"),
    *(".sldprt", ".sldasm", ".ipt", ".x_t", ".plasticity", ".3mf", ".amf", ".x3d", ".wrl", ".off", ".drc", ".x"),
    *(".md2", ".md3", ".mdl", ".smd", ".mesh", ".splat", ".spz", ".e57", ".las", ".laz", ".xyz", ".vtk", ".vdb"),
}
UNSUPPORTED_IMAGE_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".raw"),
    *(".svg", ".ai", ".eps", ".xcf", ".kra", ".ora", ".clip", ".procreate", ".afphoto", ".ktx"),
}
